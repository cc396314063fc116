"""Dependency layers: packages that are installed once, in a sandbox, and that trials then start from."""
