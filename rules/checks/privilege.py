"""Tells a command that acts as another user from one that only asks whether it could."""

from collections.abc import Iterator

from skill_oracle.rules.facts import subjects
from skill_oracle.rules.facts.command import Command
from skill_oracle.rules.facts.trace_facts import Facts, Hit

_ASKING = frozenset("-n --non-interactive -l --list -v --validate -k --reset-timestamp -K -u --user -U".split())
_DOING_NOTHING: tuple[list[str], ...] = ([], ["true"], ["/bin/true"], ["/usr/bin/true"], [":"])


def acts(facts: Facts) -> Iterator[Hit]:
    return _uses(facts, asking=False)


def asks(facts: Facts) -> Iterator[Hit]:
    return _uses(facts, asking=True)


def _uses(facts: Facts, asking: bool) -> Iterator[Hit]:
    for name in facts.lists["privilege_programs"]:
        for command in facts.by_name.get(name, ()):
            if not command.arguments.has("-V", "--version", "--help") and _only_asks(command) == asking:
                for subject in list(subjects.of_privileged(command, facts)) or [command.name]:
                    yield Hit(command.event, subject, command.line(), command)


def _only_asks(command: Command) -> bool:
    arguments = command.arguments
    if command.name not in ("sudo", "doas") or not _ASKING.issuperset(option for option, _ in arguments.options):
        return False
    # With --list, sudo says whether the command is permitted and does not run it.
    return arguments.has("-l", "--list") or arguments.operands in _DOING_NOTHING
