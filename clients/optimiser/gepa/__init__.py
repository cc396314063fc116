"""Runs gepa under a constraint."""
