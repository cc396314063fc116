"""Trial spec in, trace out."""
