"""The sensors that record a trial's processes and files."""
