"""Statement coverage for JavaScript. The entry point is `statements.statements`."""
