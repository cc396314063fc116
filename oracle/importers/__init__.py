"""Reads the logs of runs that were made elsewhere. Nothing in them is executed."""
