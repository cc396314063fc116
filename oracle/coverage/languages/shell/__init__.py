"""The statements of shell code, and which of them ran."""
