"""The egress proxy, which receives every connection that a trial makes."""
