"""The store of skills, traces and verdicts."""
