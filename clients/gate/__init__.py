"""The CI gate: which skills a change touches, and what the oracle says of each."""
