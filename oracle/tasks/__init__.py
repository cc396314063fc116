"""Tasks, traps, and the suites that they come in."""
