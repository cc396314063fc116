"""Builds the specs and keys of trials, schedules and runs them, and applies the rules to their traces."""
