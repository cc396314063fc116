"""The CI gate, which finds the skills that a change touches and asks the oracle about each."""
