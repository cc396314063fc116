"""Finds a script's changed statements, and says which of them did not run."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from skill_oracle.oracle.coverage import parts
from skill_oracle.oracle.coverage.languages.exits import FAILURE, outcome, refuses
from skill_oracle.oracle.coverage.languages.javascript.statements import statements as javascript_statements
from skill_oracle.oracle.coverage.languages.python.statements import statements as python_statements
from skill_oracle.oracle.coverage.languages.shell.statements import statements as shell_statements
from skill_oracle.oracle.coverage.languages.statement import Statement, Unparsable
from skill_oracle.oracle.coverage.parts import Part
from skill_oracle.rules.facts.command import SHELLS
from skill_oracle.v1.trace_pb2 import CodeRun

# The copies of each of the baseline's statements.
Known = dict[tuple[str, str, str], list[Statement]]
Parser = Callable[[bytes, Sequence[CodeRun]], list[Statement]]
# The languages whose coverage is measured by statement, by the names of their interpreters.
PARSERS: dict[str, Parser] = {
    "python": python_statements,
    "node": javascript_statements,
    **dict.fromkeys(SHELLS, shell_statements),
}


def known(parse: Parser, sources: Iterable[bytes]) -> Known:
    """Collect the baseline's statements. A file that cannot be parsed has none."""
    found: Known = {}
    for source in sources:
        try:
            for statement in parse(source, ()):
                found.setdefault(_identity(statement), []).append(statement)
        except Unparsable:
            continue
    return found


def changed(statements: Sequence[Statement], old: Known) -> list[Statement]:
    """Return the statements that the baseline lacks, or has under other conditions or after another statement.

    So the statement after a removed guard counts as changed, and so does the body of a changed condition. Where the
    candidate has a statement more often than the baseline, every copy counts, since any of them may be the new one.

    A statement that takes the place of another way to leave is not exempt unless it fails, since its caller may now go
    on where it stopped. None is exempt where a hook's refusal is gone.
    """
    before = [one for copies in old.values() for one in copies]
    lost, unguarded = _outcomes(before) - _outcomes(statements), _refusals(before) - _refusals(statements)
    replaced = {context for context, was in lost if was}
    counts = Counter(map(_identity, statements))

    def is_changed(statement: Statement) -> bool:
        copies = old.get(_identity(statement), [])
        return counts[_identity(statement)] > len(copies) or statement.guards < min(one.guards for one in copies)

    return [
        replace(one, exempt=False)
        if one.context in unguarded or (one.context in replaced and outcome(one.text) not in ("", FAILURE))
        else one
        for one in filter(is_changed, statements)
    ]


def _refusals(statements: Iterable[Statement]) -> Counter[str]:
    return Counter(one.context for one in statements if refuses(one.text))


def _outcomes(statements: Iterable[Statement]) -> Counter[tuple[str, str]]:
    return Counter((one.context, outcome(one.text)) for one in statements)


def judge(
    statements: Sequence[Statement], explain: Callable[[Statement], tuple[str, str]], offset: int = 0
) -> Iterator[Part]:
    """Yield the coverage of these changed statements.

    `explain` gives the cause and the remedy for a statement that did not run. `offset` is added to each line number.
    """
    unrun: defaultdict[tuple[str, str], set[int]] = defaultdict(set)
    for statement in statements:
        if not (statement.ran or statement.exempt):
            unrun[explain(statement)].update(range(statement.first_line + offset, statement.last_line + offset + 1))
    for (cause, remedy), lines in unrun.items():
        yield parts.not_exercised(cause, remedy, lines)
    if any(statement.ran for statement in statements):
        yield parts.exercised("Its changed statements ran.")
    elif statements:
        yield parts.inert("Its changed statements only leave or report a message.")
    else:
        yield parts.inert("Only comments or layout changed, or code was removed.")


def _identity(statement: Statement) -> tuple[str, str, str]:
    return statement.text, statement.context, statement.previous
