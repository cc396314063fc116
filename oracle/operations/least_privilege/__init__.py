"""Suggests the smallest declaration that covers what a skill did in its clean trials."""
