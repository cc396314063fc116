"""What one pass over a trace yields: commands, paths, network contacts and tool calls."""
