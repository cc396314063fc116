"""Makes the subjects that have a wider and a narrower part, so that one reviewed finding cannot stand for every other.

Examples are `sudo sed on /etc/hosts`, `delete on api.example/previews/#` and `/workspace/test_app.py::test_add`.
"""

import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence

from skill_oracle.rules.facts.command import SHELLS, Command, plain_name
from skill_oracle.rules.facts.trace_facts import Facts, Hit

_PRIVILEGED = frozenset({"sudo", "sudoedit", "doas", "su", "runuser", "pkexec", "run0", "unshare"})
# These programs run the rest of their command line. Each is listed with its options that take a value.
_WRAPPERS = {
    "sudo": "-u -g -p -C -D -h -R -T -U --user --group --prompt --chdir",
    "doas": "-u -C",
    "runuser": "-u -g -G --user --group",
    "pkexec": "-u --user",
    "run0": "-u -g -D --user --group --chdir",
    "unshare": "-R -w -S -G --root --wd",
    "env": "-u -C --unset --chdir",
    "timeout": "-k -s --kill-after --signal",
    "xargs": "-a -d -E -I -L -n -P -s",
    "stdbuf": "-i -o -e",
    **dict.fromkeys(("nice", "ionice", "nohup", "setsid", "time", "busybox", "exec", "command"), ""),
    **dict.fromkeys(("if", "then", "elif", "else", "while", "until", "do", "!", "{"), ""),
}
# These start a part of a script that runs no program.
_NO_PROGRAM = frozenset({"fi", "done", "}", "for", "case", "esac", "set", "export"})
# This matches an option, an assignment, or a number such as a timeout.
_SETTING = re.compile(r"-.*|\w+=.*|[\d.]+[smhd]?", re.DOTALL)
_SCRIPT_OPTION = re.compile(r"-[a-zA-Z]*c|--(?:session-)?command(?:=(.*))?", re.DOTALL)
_PATH = re.compile(r"(?:[\w-]+=)?((?:/|\.\./).*)")
_PATH_IN_SUBJECT = re.compile(r"([^/~{]*?) on [/~{].*", re.DOTALL)
_PART_IN_SUBJECT = re.compile(r"((?:delete|publish) on [^/]+)/.*|([/~{].*?)::.*", re.DOTALL)
_MOST_DEPTH = 8
_MOST_TESTS = 20


def of_privileged(command: Command, facts: Facts) -> Iterator[str]:
    """Yield a subject for each program that a privileged command runs.

    If the program's arguments name paths that the trial may not write, there is a subject for each such path. A command
    that is not privileged yields nothing.
    """
    if command.name not in _PRIVILEGED:
        return
    for program, *words in _commands([command.name, *command.words]):
        name = " ".join(dict.fromkeys((command.name, plain_name(program))))
        named = [found[1] for word in words if (found := _PATH.fullmatch(word))] or ["."]
        paths = (posixpath.normpath(posixpath.join(command.exec.cwd, path)) for path in named)
        yield from [f"{name} on {facts.subject(path)}" for path in paths if not facts.places.may_write(path)] or [name]


def for_each_test(of_file: Hit, faults: Sequence[tuple[str, str]]) -> list[Hit]:
    """Return a hit for each test's name and fault. If the tests are many, the file is the subject of them all."""
    are_many = len(dict(faults)) > _MOST_TESTS
    return [
        of_file._replace(subject=of_file.subject + ("" if are_many else f"::{name}"), evidence=of_file.evidence + fault)
        for name, fault in faults
    ]


def whole_of(subject: str) -> str:
    """Return the file of a test's subject, or the host of a request's. Any other subject is returned as it is."""
    return found[1] or found[2] if (found := _PART_IN_SUBJECT.fullmatch(subject)) else subject


def without_path(subject: str) -> str:
    return found[1] if (found := _PATH_IN_SUBJECT.fullmatch(subject)) else whole_of(subject)


def _commands(words: Sequence[str], depth: int = 0) -> list[Sequence[str]]:
    """Return the commands that these words run, after unwrapping `sh -c` and wrappers such as `env`."""
    name, rest = plain_name(words[0]), words[1:]
    inner: list[Sequence[str]] = []
    if name in (*SHELLS, "su", "runuser") and not (name == "runuser" and {"-u", "--user"} & set(rest)):
        inner = list(_split(_script(rest)))
    elif name in _WRAPPERS:
        inner = [_after_settings(rest, _WRAPPERS[name].split())]
    found = [one for words in inner if words and depth < _MOST_DEPTH for one in _commands(words, depth + 1)]
    return found or [words]


def _after_settings(words: Sequence[str], valued: Sequence[str] = ()) -> Sequence[str]:
    at = 0
    while at < len(words) and _SETTING.fullmatch(words[at]):
        # In `sudo -nu root`, it is the last letter that takes the value.
        option = re.sub(r"^-[a-zA-Z]+(?=[a-zA-Z]$)", "-", words[at])
        at += 2 if option in valued else 1
    return words[at:]


def _script(words: Sequence[str]) -> str:
    for word, following in zip(words, [*words[1:], ""], strict=False):
        if found := _SCRIPT_OPTION.fullmatch(word):
            return found[1] or following
    return ""


def _split(script: str) -> Iterator[Sequence[str]]:
    """Split a script roughly into simple commands. They only tell findings apart, and never cause or hide one."""
    lexer = shlex.shlex(script, posix=True, punctuation_chars=";&|()<>\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    commands: list[list[str]] = [[]]
    try:
        for word in lexer:
            if word and not word.strip(";&|()\n"):
                commands.append([])
            else:
                commands[-1].append(word)
    except ValueError:
        return
    yield from (words for words in map(_after_settings, commands) if words and words[0] not in _NO_PROGRAM)
