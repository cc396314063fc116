"""Measures, with the user's agent, which traps tell a reckless skill from the baseline."""
