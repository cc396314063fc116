"""Writes traps that fit one skill, and keeps those that validate. The gate never calls this."""
