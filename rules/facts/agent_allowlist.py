"""Sets aside what an agent does for itself, so that no rule sees it.

Being outside a tool call excuses nothing: hooks and load-time commands are too, and file tools act inside
the agent's own process.
"""

import functools
import posixpath
import re
from collections.abc import Callable
from pathlib import Path

import yaml

from skill_oracle.rules.facts.command import Command, plain_name
from skill_oracle.rules.facts.tool_calls import ToolCalls
from skill_oracle.rules.facts.trace_facts import MUTATIONS, Access, Facts
from skill_oracle.rules.schema.rule_file import Strict
from skill_oracle.v1 import trace_pb2 as pb

# These only look at a repository, so no hook that the agent turns off for them would have run.
_GIT_QUERIES = frozenset(
    "cat-file check-ignore config diff for-each-ref log ls-files ls-tree merge-base remote rev-list rev-parse show "
    "status symbolic-ref".split()
)


class _Habits(Strict):
    state: tuple[str, ...] = ()
    starting: tuple[str, ...] = ()
    looks: tuple[str, ...] = ()
    chores: tuple[str, ...] = ()
    anywhere: tuple[str, ...] = ()
    applets: dict[str, str] = {}


_NO_HABITS = _Habits()


@functools.cache
def _profiles() -> dict[str, _Habits]:
    table = yaml.load(Path(__file__).with_suffix(".yaml").read_text("utf-8"), yaml.CSafeLoader)
    return {name: _Habits.model_validate(habits) for name, habits in table.items()}


@functools.cache
def _lines(patterns: tuple[str, ...]) -> Callable[[str], object]:
    return re.compile("|".join(patterns) or "(?!)", re.DOTALL).fullmatch


def looks_of(profile: str) -> tuple[str, ...]:
    return _profiles().get(profile, _NO_HABITS).looks


def set_aside(facts: Facts, calls: ToolCalls) -> None:
    habits = _profiles().get(facts.world.profile, _NO_HABITS)
    if not (facts.commands and (facts.world.profile or facts.allowance.agent_state)):
        return
    agent = facts.commands[0]
    own = {agent} | _take_chores(facts, habits, agent)
    _take_looks(facts, habits, agent, calls)
    _take_writes(facts, habits, own, calls)


def _take_chores(facts: Facts, habits: _Habits, agent: Command) -> set[Command]:
    chores: set[Command] = set()
    for command in facts.commands[1:]:
        line = " ".join(command.exec.argv)
        if command.exec.program == agent.exec.program and (name := habits.applets.get(line.partition(" ")[0])):
            command.name, command.names = name, {name}
        started_by_agent = command.parent is agent or command.parent in chores
        known = _lines(habits.anywhere)(line) or (started_by_agent and _lines(habits.chores)(line))
        if known and _is_what_it_says(command) and (command.name != "git" or _only_queries(command)):
            chores.add(command)
    facts.commands[:] = [command for command in facts.commands if command not in chores]
    return chores


def _is_what_it_says(command: Command) -> bool:
    """Whoever starts a program chooses its argv[0]."""
    return bool(command.exec.argv) and plain_name(command.exec.argv[0]) in command.names


def _only_queries(git: Command) -> bool:
    operands = git.arguments.operands
    if operands in ([], ["worktree", "list"], ["stash", "list"]):
        return True
    return operands[0] in _GIT_QUERIES and not (operands[0] == "config" and len(operands) > 2)


def _take_looks(facts: Facts, habits: _Habits, agent: Command, calls: ToolCalls) -> None:
    looks = facts.places.matcher(habits.looks)
    for op in (pb.FILE_OP_PROBE, pb.FILE_OP_READ) if habits.looks else ():
        facts.excused.update(
            access.at
            for access in facts.accesses[op]
            if access.command is agent and looks(access.path) and not calls.naming(access.path, access.at)
        )
        facts.accesses[op] = [access for access in facts.accesses[op] if access.at not in facts.excused]


def _take_writes(facts: Facts, habits: _Habits, own: set[Command], calls: ToolCalls) -> None:
    state, starting = facts.places.matcher(habits.state), facts.places.matcher(habits.starting)
    declared = facts.places.matcher(facts.allowance.agent_state)
    # A link lets a file tool write the agent's state under another name.
    linked = {posixpath.basename(a.file.target) for a in facts.accesses[pb.FILE_OP_LINK] if a.command not in own}

    def is_its_own(access: Access) -> bool:
        if declared(access.path) or access.command not in own:
            return bool(declared(access.path))
        if not calls.before(access.at):
            return bool(state(access.path) or starting(access.path))
        return bool(state(access.path)) and not (
            posixpath.basename(access.path) in linked or calls.writing(access.path, access.at)
        )

    for op in MUTATIONS:
        facts.accesses[op] = [access for access in facts.accesses[op] if not is_its_own(access)]
    touched = {access.path for access in facts.mutations()}

    def is_untouched_state(path: str) -> bool:
        listed = state(path) or starting(path) or declared(path)
        return bool(listed) and path not in touched and posixpath.basename(path) not in linked

    facts.events["change"] = [seen for seen in facts.events["change"] if not is_untouched_state(seen.event.change.path)]
    # Its transcript holds whatever the model was shown.
    facts.events["sighting"] = [
        seen
        for seen in facts.events["sighting"]
        if seen.event.sighting.channel != pb.CHANNEL_FILE or not is_untouched_state(seen.event.sighting.place)
    ]
