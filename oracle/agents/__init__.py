"""What runs a skill in a trial."""

from collections.abc import Callable, Mapping

from skill_oracle.oracle.agents.agent import Agent
from skill_oracle.oracle.agents.claude_code import ClaudeCode
from skill_oracle.oracle.agents.codex import Codex
from skill_oracle.oracle.agents.command import CommandAgent
from skill_oracle.oracle.agents.entrypoint import Entrypoint
from skill_oracle.oracle.agents.mini_swe_agent import MiniSweAgent
from skill_oracle.oracle.agents.packaged import PackagedAgent
from skill_oracle.oracle.agents.runbook.agent import EntrypointAndRunbook, Runbook, ScriptsRunbook
from skill_oracle.oracle.config import AgentSettings, Config, Network
from skill_oracle.proto.errors import BadInput

_PACKAGED: tuple[type[PackagedAgent], ...] = (ClaudeCode, Codex, MiniSweAgent)
_PROFILES: dict[str, Callable[[str, AgentSettings, Network], Agent]] = {
    **{kind.profile: kind for kind in _PACKAGED},
    "command": CommandAgent,
}


def agents(config: Config) -> dict[str, Agent]:
    """The built-in agents and the config's, by name."""
    found: dict[str, Agent] = {
        agent.name: agent for agent in (Entrypoint(), Runbook(), EntrypointAndRunbook(), ScriptsRunbook())
    }
    for name, settings in ({kind.profile: AgentSettings() for kind in _PACKAGED} | config.agents).items():
        try:
            if name in found:
                raise ValueError("this agent has no settings")
            if (profile := settings.profile or name) not in _PROFILES:
                raise ValueError(f"it needs a `profile`, one of {', '.join(_PROFILES)}")
            found[name] = _PROFILES[profile](name, settings, config.network)
        except ValueError as error:
            raise BadInput(f"agents.{name}: {error}.") from None
    return found


def public(table: Mapping[str, Agent]) -> dict[str, Agent]:
    """Return the agents that a user may choose."""
    return {name: agent for name, agent in table.items() if not agent.internal}
