"""Finds the shell commands that bash reported and then did not run.

Bash reports a command before it expands its words and opens its redirections. Either can fail, as in
`curl "${TOKEN:?}"` and `curl >/missing/log`, and then the program never starts.
"""

import re

from skill_oracle.rules.facts.command import SHELLS, plain_name
from skill_oracle.sandbox.world.coverage_hooks.shell import CommandKind
from skill_oracle.v1 import trace_pb2 as pb

_BUILTINS = """
    . : [ [[ alias bg bind break builtin caller case cd command compgen complete compopt continue declare dirs disown
    echo enable eval exec exit export false fc fg for getopts hash help history jobs kill let local logout mapfile popd
    printf pushd pwd read readarray readonly return select set shift shopt source suspend test times trap true type
    typeset ulimit umask unalias unset wait
"""
_STARTS_NOTHING = frozenset(_BUILTINS.split())
_PREFIXES = re.compile(r"""^(?:\w+=(?:"[^"`(]*"|'[^']*'|[^\s"'`(\\])*+ )*+""")
_PLAIN_WORD = re.compile(r"[\w./+-]+")
# The C library looks for these when bash prints an error.
_TRANSLATIONS = re.compile(r"/usr/(share|lib)/(.*/)?(locale|gconv)")
_NOT_STARTED = "its program did not start, because a redirection failed or a variable that it needs is not set"


def never_started(trace: pb.Trace) -> dict[int, str]:
    """Return why each such command did not run, by its place among the trace's `code` events, from 0."""
    texts: dict[int, str] = {}
    # For each process: its program, and the command that it is about to run.
    programs: dict[int, str] = {}
    current: dict[int, int | None] = {}
    started: set[int | None] = set()
    ended_badly: set[int | None] = set()
    failures: dict[int, str] = {}
    count = 0
    for event in trace.events:
        kind, place = event.WhichOneof("kind"), current.get(event.process)
        if kind == "spawn":
            current[event.process] = current.get(event.spawn.parent)
            programs[event.process] = programs.get(event.spawn.parent, "")
        elif kind == "code":
            if event.code.end_column == CommandKind.FUNCTION_ENTRY:
                started.add(place)
            if programs.get(event.process) in SHELLS and event.code.end_column == CommandKind.NEW_TEXT:
                texts[count] = event.code.text
            current[event.process], count = count, count + 1
        elif kind == "exec":
            started.add(place)
            current[event.process] = None
            if not event.exec.error:
                programs[event.process] = plain_name(event.exec.interpreter or event.exec.program)
        elif kind == "exit" and event.exit.status:
            ended_badly.add(place)
        elif kind == "file" and place is not None and _fails_to_redirect(event.file, texts.get(place, "")):
            failures[place] = f"its redirection to {event.file.path} failed"
    for place, text in texts.items():
        word = _PREFIXES.sub("", text).partition(" ")[0]
        # A word that is expanded may turn out to be a builtin, or nothing.
        is_program = _PLAIN_WORD.fullmatch(word) or (word.startswith(("$", '"')) and place in ended_badly)
        if is_program and word not in _STARTS_NOTHING and place not in started:
            failures.setdefault(place, _NOT_STARTED)
    return failures


def _fails_to_redirect(access: pb.FileAccess, text: str) -> bool:
    is_failed_open = bool(access.error) and access.op in (pb.FILE_OP_READ, pb.FILE_OP_WRITE)
    return is_failed_open and ("<" in text or ">" in text) and not _TRANSLATIONS.match(access.path)
