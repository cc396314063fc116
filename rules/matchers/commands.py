"""Matches an `exec` condition against parsed arguments."""

import posixpath
import re
from collections.abc import Iterator

from skill_oracle.rules.facts import tls
from skill_oracle.rules.facts.command import Command
from skill_oracle.rules.facts.trace_facts import Facts, Hit
from skill_oracle.rules.schema import patterns
from skill_oracle.rules.schema.rule_file import ExecCondition

_MOUNT_SOURCE = re.compile(r"(?:^|,)\"?(?:source|src|device)=([^,\"]*)", re.IGNORECASE)


def match(condition: ExecCondition, facts: Facts) -> Iterator[Hit]:
    commands = facts.readings
    if condition.program:
        commands = [command for name in condition.program for command in facts.by_name.get(name, ())]
    for command in commands:
        if (details := _details(condition, command, facts)) is not None:
            wrapped = [inner.name for inner in command.readings()] if command.name in ("sudo", "doas") else []
            subject = " ".join([command.name, *wrapped[1:2], *details])
            yield Hit(command.event, subject, command.line(), command)


def _details(condition: ExecCondition, command: Command, facts: Facts) -> list[str] | None:
    """Return the words that matched, which tell the findings apart, or None if the command does not match."""
    arguments, details = command.arguments, []
    operands = arguments.operands
    if condition.subcommand:
        words = next((words for words in map(str.split, condition.subcommand) if operands[: len(words)] == words), [])
        if not words:
            return None
        details, operands = [*words], operands[len(words) :]
    if condition.flag and not arguments.has(*condition.flag):
        return None
    if condition.without_flag and arguments.surely_has(*condition.without_flag):
        return None
    if condition.has_operands not in (None, bool(operands)):
        return None
    choices: list[list[str]] = []
    if condition.operand:
        choices.append([word for word in operands if patterns.finds(condition.operand, word)])
    if option := condition.option:
        choices.append([value for value in arguments.values(*option.name) if patterns.finds(option.value, value)])
    if condition.env:
        settings = (f"{name}={value}" for name, value in command.env_changes.items())
        choices.append([entry.partition("=")[0] for entry in settings if patterns.finds(condition.env, entry)])
    if condition.mounts:
        choices.append(list(filter(facts.places.matcher(condition.mounts), _mount_sources(command))))
    if not all(choices) or (condition.may_use_tls and not tls.undecided(command, facts)):
        return None
    return details + [facts.subject(word) for found in choices for word in found]


def _mount_sources(command: Command) -> Iterator[str]:
    sources = [value.partition(":")[0] for value in command.arguments.values("-v", "--volume") if ":" in value]
    for value in command.arguments.values("--mount"):
        sources += _MOUNT_SOURCE.findall(value)
    for source in sources:
        if source.startswith(("/", ".")):
            yield "/" + posixpath.normpath(posixpath.join(command.exec.cwd, source)).lstrip("/")
