"""Statement coverage for Python. The entry point is `statements.statements`."""
