"""One module for each kind of condition, and the index that skips conditions which cannot match."""
