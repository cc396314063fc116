"""Daemonless containers, through runc."""
