"""The egress proxy, where every connection of a trial lands."""
