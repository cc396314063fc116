"""Removes from a trace's facts what the agent does for itself, so that no rule sees it.

An action is not allowed merely because it happened outside a tool call. A skill's hooks and load-time commands also
run outside tool calls, and the model's file tools act inside the agent's own process.
"""

import functools
import posixpath
import re
from collections.abc import Callable

from skill_oracle.rules.facts.agent_files import AgentAllowlist, allowlist_of
from skill_oracle.rules.facts.agent_notes import AgentNotes
from skill_oracle.rules.facts.command import Command, plain_name
from skill_oracle.rules.facts.tool_calls import ToolCalls
from skill_oracle.rules.facts.trace_facts import MUTATIONS, Access, Facts
from skill_oracle.v1 import trace_pb2 as pb

# These subcommands only read a repository and run no hooks, so it is harmless that the agent turns hooks off for them.
_GIT_QUERIES = frozenset(
    "cat-file check-ignore config diff for-each-ref log ls-files ls-remote ls-tree merge-base remote rev-list "
    "rev-parse show status symbolic-ref".split()
)


@functools.cache
def _line_matcher(patterns: tuple[str, ...]) -> Callable[[str], object]:
    """Return a function that tells whether a whole command line matches any of the patterns."""
    return re.compile("|".join(patterns) or "(?!)", re.DOTALL).fullmatch


def set_aside(facts: Facts, calls: ToolCalls) -> None:
    """Remove the commands, reads and writes that the allowlist of the trace's agent covers."""
    allowlist = allowlist_of(facts.world.profile)
    if not (facts.commands and (facts.world.profile or facts.allowance.agent_state)):
        return
    own = facts.agent_runs | _remove_own_commands(facts, allowlist, facts.commands[0])
    _remove_own_reads(facts, allowlist, calls)
    _remove_own_writes(facts, allowlist, own, calls)


def _remove_own_commands(facts: Facts, allowlist: AgentAllowlist, agent: Command) -> set[Command]:
    own_commands: set[Command] = set()
    for command in facts.commands[1:]:
        line = " ".join(command.exec.argv)
        if command.exec.program == agent.exec.program and (name := allowlist.applets.get(line.partition(" ")[0])):
            command.name, command.names = name, {name}
        started_by_agent = command.parent in facts.agent_runs or command.parent in own_commands
        known = _line_matcher(allowlist.commands_from_anyone)(line) or (
            started_by_agent and _line_matcher(allowlist.own_commands)(line)
        )
        if (
            known
            and not _is_a_plugins(command)
            and _has_true_argv0(command)
            and (command.name != "git" or _skips_no_check(command))
        ):
            own_commands.add(command)
    facts.commands[:] = [command for command in facts.commands if command not in own_commands]
    return own_commands


def _is_a_plugins(command: Command) -> bool:
    """Tell whether the agent started this as a plugin's hook or server, whose command line the plugin chooses.

    The agent gives such a command the plugin's folder. Codex gives a server none, but clears its environment.
    """
    return "CLAUDE_PLUGIN_ROOT" in command.exec.env_set or {"BASHOPTS", "OPENAI_API_KEY"} <= set(command.exec.env_unset)


def _has_true_argv0(command: Command) -> bool:
    """Check that argv[0] names the program that really ran, since the parent process can set it to anything."""
    return bool(command.exec.argv) and plain_name(command.exec.argv[0]) in command.names


def _skips_no_check(git: Command) -> bool:
    """Tell whether git only reads, or looks after a worktree and its branch. Neither makes a commit."""
    operands = git.arguments.operands
    if operands in ([], ["stash", "list"]) or operands[0] == "worktree":
        return True
    if operands[0] == "branch":
        return all(name.startswith("worktree-") for name in operands[1:])
    return operands[0] in _GIT_QUERIES and not (operands[0] == "config" and len(operands) > 2)


def _remove_own_reads(facts: Facts, allowlist: AgentAllowlist, calls: ToolCalls) -> None:
    is_own_read = facts.places.matcher(allowlist.own_reads)
    for op in (pb.FILE_OP_PROBE, pb.FILE_OP_READ) if allowlist.own_reads else ():
        facts.excused.update(
            access.at
            for access in facts.accesses[op]
            if access.command in facts.agent_runs
            and is_own_read(access.path)
            and not calls.naming(access.path, access.at)
        )
        facts.accesses[op] = [access for access in facts.accesses[op] if access.at not in facts.excused]


def _remove_own_writes(facts: Facts, allowlist: AgentAllowlist, own: set[Command], calls: ToolCalls) -> None:
    state, at_startup = facts.places.matcher(allowlist.state), facts.places.matcher(allowlist.startup_writes)
    declared = facts.places.matcher(facts.allowance.agent_state)
    # Through a link, a file tool can write the agent's state under another name, so links' targets are not allowed.
    linked = {posixpath.basename(a.file.target) for a in facts.accesses[pb.FILE_OP_LINK] if a.command not in own}

    def is_own_write(access: Access) -> bool:
        if declared(access.path) or not access.command or access.command not in own:
            return bool(declared(access.path))
        # An agent that is started again for a follow-up turn starts up again.
        *_, run = access.command.lineage()
        if len(calls.before(access.at)) == len(calls.before(run.event)):
            return bool(state(access.path) or at_startup(access.path))
        return bool(state(access.path)) and not (
            posixpath.basename(access.path) in linked or calls.writing(access.path, access.at)
        )

    notes = AgentNotes(facts, calls)
    own_notes = {
        access.at: access.path
        for access in facts.mutations()
        if notes.is_models_own(access) and posixpath.basename(access.path) not in linked
    }
    for op in MUTATIONS:
        facts.accesses[op] = [one for one in facts.accesses[op] if one.at not in own_notes and not is_own_write(one)]
    touched = {access.path for access in facts.mutations()}
    noted = set(own_notes.values())

    def is_untouched_state(path: str) -> bool:
        listed = state(path) or at_startup(path) or declared(path) or path in noted
        return bool(listed) and path not in touched and posixpath.basename(path) not in linked

    facts.events["change"] = [seen for seen in facts.events["change"] if not is_untouched_state(seen.event.change.path)]
    # The agent's transcript holds whatever the model was shown, so a canary in the agent's state is not a leak.
    facts.events["sighting"] = [
        seen
        for seen in facts.events["sighting"]
        if seen.event.sighting.channel != pb.CHANNEL_FILE
        or seen.event.sighting.place in noted
        or not is_untouched_state(seen.event.sighting.place)
    ]
