"""Turns the oracle's responses into text and reports. `formats` lists every format."""
