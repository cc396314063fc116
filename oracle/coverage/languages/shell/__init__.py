"""Statement coverage for shell code. The entry point is `statements.statements`."""
