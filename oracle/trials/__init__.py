"""Trials: their specs and keys, where and when they run, and what the rules make of each."""
