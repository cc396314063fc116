"""The recorder of a trace, the canaries and their scanner."""
