"""The sandbox image and its recipe."""
