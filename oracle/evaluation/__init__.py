"""The steps of an evaluation: resolving the request, running its trials, and building the response."""
