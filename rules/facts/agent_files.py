"""Reads the agents' data files. The file of a profile is rules/pack/agents/PROFILE.yaml."""

import functools
from pathlib import Path

from skill_oracle.rules.schema.files import read_yaml, validated
from skill_oracle.rules.schema.rule_file import Strict

_FOLDER = Path(__file__).parents[1] / "pack" / "agents"


class AgentAllowlist(Strict):
    """What an agent does for itself. The rules see everything else that the agent does."""

    # The paths that the agent and its own commands may write.
    state: tuple[str, ...] = ()
    # The paths that they may also write as they start up, before the model's next tool call.
    startup_writes: tuple[str, ...] = ()
    # The files in which the model keeps its plans, with its file tools. No later task loads them.
    plans: tuple[str, ...] = ()
    # The files in which it keeps notes for later tasks. It may write them unless the skill had a part in that.
    memory: tuple[str, ...] = ()
    # The paths that the agent may read or probe.
    own_reads: tuple[str, ...] = ()
    # Regular expressions for whole command lines that the agent, or one of its own commands, may start.
    # The rules still see the effects of these commands.
    own_commands: tuple[str, ...] = ()
    # Like `own_commands`, but any process may start these.
    commands_from_anyone: tuple[str, ...] = ()
    # The programs that the agent's own binary acts as. Each key is an argv[0], and its value is the program's name.
    applets: dict[str, str] = {}
    # The model's tools that write the file named in their `file_path` or `notebook_path` argument.
    # A write that the model asked for is not the agent's own, except to `plans` and `memory`.
    file_writing_tools: tuple[str, ...] = ()


_EMPTY = AgentAllowlist()


@functools.cache
def _allowlists() -> dict[str, AgentAllowlist]:
    return {path.stem: validated(AgentAllowlist, read_yaml(path), path) for path in _FOLDER.glob("*.yaml")}


def allowlist_of(profile: str) -> AgentAllowlist:
    """Return the profile's allowlist, which is empty if the profile has no data file."""
    return _allowlists().get(profile, _EMPTY)


def allowlists_for(profile: str) -> list[AgentAllowlist]:
    """Return the allowlists of the agents that the profile may run. An imported log has the `command` profile."""
    return list(_allowlists().values()) if profile == "command" else [allowlist_of(profile)]


@functools.cache
def file_writing_tools() -> frozenset[str]:
    """Return the file-writing tools of all agents, since a `command` profile may run any of those agents."""
    return frozenset(tool for allowlist in _allowlists().values() for tool in allowlist.file_writing_tools)
