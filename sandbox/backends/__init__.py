"""The backends, each of which runs a trial in its own kind of sandbox."""
