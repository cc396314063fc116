"""One request's way to its verdict: the resolved request, its trials, the loop and the response."""
