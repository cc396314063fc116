"""Finds the conditions that could match in a trace, so that the others are not tried.

The index may return a condition that then fails to match, but it never leaves out a condition that would match.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from skill_oracle.rules.facts.paths import Places
from skill_oracle.rules.facts.trace_facts import Facts
from skill_oracle.rules.matchers.files import OPS
from skill_oracle.rules.schema import rule_file

# Changes in the file diff are indexed with the file operations, under this number that no operation has.
_CHANGE = -1
_EVENT_KINDS: dict[type, str] = {
    rule_file.SocketCondition: "connect",
    rule_file.SyscallCondition: "syscall",
    rule_file.KernelCondition: "kernel",
}


class ConditionIndex:
    """An index of conditions by program, file operation and kind of event.

    A condition is identified by its position in `conditions`. A condition whose type is not indexed is always tried.
    """

    def __init__(self, conditions: Iterable[object]) -> None:
        self._always: set[int] = set()
        self._by_kind: defaultdict[str, set[int]] = defaultdict(set)
        # The keys are the program and then the subcommand's first word. None stands for any subcommand.
        self._by_program: defaultdict[str, dict[str | None, set[int]]] = defaultdict(dict)
        self._by_op: defaultdict[int, list[tuple[int, rule_file.FileCondition | rule_file.ChangeCondition]]]
        self._by_op = defaultdict(list)
        for number, condition in enumerate(conditions):
            self._index(number, condition)
        self._path_tests = functools.lru_cache(maxsize=1024)(self._compile)
        self._for_path = functools.lru_cache(maxsize=8192)(self._test_path)

    def _index(self, number: int, condition: object) -> None:
        if isinstance(condition, rule_file.ExecCondition) and condition.program:
            for program in condition.program:
                for word in [next(iter(words.split()), None) for words in condition.subcommand] or [None]:
                    self._by_program[program].setdefault(word, set()).add(number)
        elif isinstance(condition, rule_file.FileCondition):
            for op in condition.op:
                self._by_op[OPS[op]].append((number, condition))
        elif isinstance(condition, rule_file.ChangeCondition):
            self._by_op[_CHANGE].append((number, condition))
        elif kind := _EVENT_KINDS.get(type(condition)):
            self._by_kind[kind].add(number)
        else:
            self._always.add(number)

    def worth_trying(self, facts: Facts) -> list[int]:
        numbers, places = set(self._always), facts.places
        for kind, waiting in self._by_kind.items():
            if facts.events[kind]:
                numbers |= waiting
        for program, commands in facts.by_name.items():
            if by_word := self._by_program.get(program):
                for word in {None, *(word for command in commands for word in command.arguments.operands[:1])}:
                    numbers.update(by_word.get(word, ()))
        paths = {(op, access.path) for op, accesses in facts.accesses.items() for access in accesses}
        paths.update((_CHANGE, path) for _, path, _ in facts.changed)
        return sorted(numbers.union(*[self._for_path(places, op, path) for op, path in paths]))

    def _test_path(self, places: Places, op: int, path: str) -> Sequence[int]:
        may_write = places.may_write(path)
        return [
            number
            for number, wanted, only_forbidden in self._path_tests(places, op)
            if not (only_forbidden and may_write) and (wanted is None or wanted(path))
        ]

    def _compile(self, places: Places, op: int) -> list[tuple[int, Callable[[str], object] | None, bool]]:
        return [
            (number, places.matcher(condition.path) if condition.path else None, condition.allowed is False)
            for number, condition in self._by_op.get(op, ())
        ]
