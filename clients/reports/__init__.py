"""Verdicts as SARIF, Markdown and HTML."""
