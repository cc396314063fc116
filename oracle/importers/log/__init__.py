"""What every reader works with: the records of a log, its tool calls, and the events that they imply."""
