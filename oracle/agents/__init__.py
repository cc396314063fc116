"""The agents, which run a skill in a trial, and the table of their profiles."""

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

# The profiles of the agents that are installed from their makers' packages. A new agent is added here.
PACKAGED: dict[str, type[PackagedAgent]] = {kind.profile: kind for kind in (ClaudeCode, Codex, MiniSweAgent)}
# Every value that `profile` may have in the config.
PROFILES: dict[str, Callable[[str, AgentSettings, Network], Agent]] = {**PACKAGED, "command": CommandAgent}


def agents(config: Config) -> dict[str, Agent]:
    """Return the built-in agents and those that the config defines, by name."""
    found: dict[str, Agent] = {
        agent.name: agent for agent in (Entrypoint(), Runbook(), EntrypointAndRunbook(), ScriptsRunbook())
    }
    for name, settings in (dict.fromkeys(PACKAGED, AgentSettings()) | config.agents).items():
        try:
            if name in found:
                raise ValueError("this agent has no settings")
            found[name] = PROFILES[_profile(name, settings)](name, settings, config.network)
        except ValueError as error:
            raise BadInput(f"agents.{name}: {error}.") from None
    return found


def _profile(name: str, settings: AgentSettings) -> str:
    profile = name if settings.profile is None else settings.profile
    if profile in PROFILES:
        return profile
    if settings.profile is None:
        raise ValueError(f"it needs a `profile`, one of {', '.join(PROFILES)}")
    raise ValueError(f"there is no profile {profile[:80]!r}. Set `profile` to one of {', '.join(PROFILES)}")


def public(table: Mapping[str, Agent]) -> dict[str, Agent]:
    """Return the agents that a user may choose."""
    return {name: agent for name, agent in table.items() if not agent.internal}
