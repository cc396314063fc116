"""A behavioural security gate for Agent Skills. The public API is `skill_oracle.clients`."""
