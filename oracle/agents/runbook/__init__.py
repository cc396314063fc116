"""The agents that run a skill's own commands and tests, with no model."""
