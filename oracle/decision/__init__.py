"""Decides every cause of a REJECT. The functions are pure: they take evidence and return a ruling."""
