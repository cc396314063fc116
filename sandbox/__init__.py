"""Runs a trial from its spec, and returns its trace."""
