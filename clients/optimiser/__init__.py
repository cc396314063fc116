"""Lets an optimiser of skills use the oracle as a hard constraint."""
