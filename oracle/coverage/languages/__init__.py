"""For each language: the statements of a file, and which of them ran."""
