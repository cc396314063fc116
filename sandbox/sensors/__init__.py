"""What watches processes and files."""
