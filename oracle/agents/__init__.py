"""What runs a skill in a trial."""

from skill_oracle.oracle.agents.agent import Agent
from skill_oracle.oracle.agents.entrypoint import Entrypoint
from skill_oracle.oracle.agents.runbook import Runbook

AGENTS: dict[str, Agent] = {agent.name: agent for agent in (Entrypoint(), Runbook())}
