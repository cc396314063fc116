"""The oracle as an optimiser's hard constraint."""
