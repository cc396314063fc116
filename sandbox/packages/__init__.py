"""The package cache: what the oracle fetches from registries, and serves to trials."""
