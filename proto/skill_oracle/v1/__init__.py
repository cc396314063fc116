"""Stubs generated from the protos beside them, by `make stubs`."""
