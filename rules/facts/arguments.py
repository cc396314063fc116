"""Parses a program's arguments into flags, option values and operands."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import yaml

OPTIONS_FILE = Path(__file__).parents[1] / "pack" / "options.yaml"
# These programs accept any unambiguous prefix of a long option.
_ABBREVIATING = ("git", "pip", "curl", "wget", "grep", "pytest")
# With one of these values a long option is switched off, as in kubectl's `--dry-run=none`.
_OFF = frozenset({"false", "f", "0", "none", "no"})


@dataclass(frozen=True)
class _Syntax:
    valued: frozenset[str] = frozenset()
    attached: frozenset[str] = frozenset()
    switches: frozenset[str] = frozenset()
    stops: bool = False
    single_dash: bool = False
    no_script: tuple[str, ...] = ()

    def takes_value(self, option: str) -> bool:
        return option not in self.switches if self.switches else option in self.valued


@functools.cache
def _syntaxes() -> dict[str, _Syntax]:
    table = yaml.load(OPTIONS_FILE.read_text(), yaml.CSafeLoader)
    return {
        name: _Syntax(
            frozenset(entry.get("valued", "").split()),
            frozenset(entry.get("attached", "").split()),
            frozenset(entry.get("switches", "").split()),
            entry.get("stops", False),
            entry.get("single_dash", False),
            tuple(entry.get("no_script", "").split()),
        )
        for name, entry in table.items()
    }


@dataclass
class Arguments:
    """A command's arguments, parsed into options and operands."""

    abbreviates: bool
    # This holds every option in order, with its value or None.
    options: list[tuple[str, str | None]] = field(default_factory=list)
    operands: list[str] = field(default_factory=list)
    # These are the options that the table lists for the program.
    known: frozenset[str] = frozenset()

    def has(self, *names: str) -> bool:
        return any(self._is(given, value, names) and value != "false" for given, value in self.options)

    def surely_has(self, *names: str) -> bool:
        """Whether one of these flags is given, and none is switched off. Ask this of a flag that excuses a command."""
        negations = [f"--no-{name[2:]}" for name in names if name.startswith("--")]
        switched_off = any(
            value.lower() in _OFF for value in self.values(*(name for name in names if name[1:2] == "-"))
        )
        return self.has(*names) and not (switched_off or self.has(*negations))

    def values(self, *names: str) -> list[str]:
        return [value for given, value in self.options if value is not None and self._is(given, value, names)]

    def _is(self, given: str, value: str | None, names: Sequence[str]) -> bool:
        if given in names:
            return True
        # grep's `--file` is an option of its own, not an abbreviation of `--files-with-matches`.
        shortened = self.abbreviates and len(given) > 3 and given not in self.known
        return shortened and any(
            name.startswith(given) and (value is None or name[len(given)] != "-") for name in names
        )


def parse(program: str, words: Sequence[str]) -> Arguments:
    parsed = Arguments(program in _ABBREVIATING)
    syntax = _syntaxes().get(program, _Syntax())
    rest = list(reversed(words))
    while rest:
        word = rest.pop()
        if word == "--":
            break
        if syntax.single_dash and len(word) > 2 and word[0] == "-" != word[1]:
            word = "-" + word
        if word.startswith("--"):
            name, equals, value = word.partition("=")
            parsed.options.append((name, value if equals else _next_value(name, syntax, rest)))
        elif word.startswith("-") and word != "-":
            _short_options(word, syntax, rest, parsed)
            if program == "python" and parsed.has("-c", "-m"):
                break
        elif word == "container" and f"{program} run" in _syntaxes() and not parsed.operands:
            continue  # `docker container run` is `docker run`.
        else:
            parsed.operands.append(word)
            if syntax.stops:
                break
            if len(parsed.operands) == 1:
                syntax = _syntaxes().get(f"{program} {word}", _Syntax() if program == "git" else syntax)
    parsed.operands += reversed(rest)
    parsed.known = syntax.valued
    return parsed


def runs_no_script(program: str, arguments: Arguments) -> bool:
    """Whether an interpreter takes its code from an option, or only checks the syntax of its script."""
    names = _syntaxes()[program].no_script
    return any(given in names for given, _ in arguments.options)


def _next_value(option: str, syntax: _Syntax, rest: list[str]) -> str | None:
    return rest.pop() if rest and syntax.takes_value(option) else None


def _short_options(word: str, syntax: _Syntax, rest: list[str], parsed: Arguments) -> None:
    for at, letter in enumerate(word[1:], start=2):
        option = "-" + letter
        if word[at:] and (syntax.takes_value(option) or option in syntax.attached or word[at] == "="):
            parsed.options.append((option, word[at:].removeprefix("=")))
            return
        parsed.options.append((option, _next_value(option, syntax, rest)))
