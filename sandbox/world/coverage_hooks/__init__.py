"""Makes Python, bash and Node report which of a skill's statements they run."""
