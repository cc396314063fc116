"""Writes traps that fit one skill, and keeps those that validate. Nothing here is on the gate's path."""
