"""The image, and all that a trial adds to it."""
