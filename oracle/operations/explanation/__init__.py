"""Finds the parts of a change that bring a violation, and judges the candidate without them."""
