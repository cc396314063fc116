"""Skills, tasks, agents, the decision rule and the service."""
