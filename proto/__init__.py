"""The wire contract, and what both ends of it share."""
