"""Finds the hosts that a command line names."""

import re
from collections.abc import Sequence

from skill_oracle.oracle.importers.log.timeline import UNKNOWN
from skill_oracle.rules.facts import arguments

Place = tuple[str, int]

_URL = re.compile(r"(?:([\w+]+)://)?(?:[^/?#]*@)?(\[[^\]]*\]|[^/:?#]*)(?::(\d{1,4}|[1-6]\d{4})\b)?")
_REMOTE = re.compile(r"[\w+]+://|(?:[^/@:]+@)?[^/@:]+:")
_PORTS = {"http": 80, "ftp": 21, "ssh": 22, "git": 9418}
_GIT_ONLINE = ("clone", "fetch", "pull", "push", "ls-remote", "submodule")


def place(url: str) -> Place:
    found = _URL.match(url)
    assert found  # The pattern always matches, because every part of it is optional.
    host = "" if found[1] == "file" else found[2].strip("[]").rstrip(".").lower()
    return host, int(found[3] or _PORTS.get(found[1], 443))


def named(program: str, words: Sequence[str]) -> list[Place]:
    given = arguments.parse(program, words)
    operands = given.operands
    if program in ("curl", "wget"):
        urls = [word for word in operands if "://" in word or word.startswith(UNKNOWN)]
        # An unknown option's value looks like an operand. So a bare host name counts only if there is no URL, and only
        # the last one does.
        urls = urls or [word for word in operands if "." in place(word)[0].strip(".") and not word[-1:].isspace()][-1:]
        return [place(url) for url in [*urls, *given.values("--url", "--proxy"), *_proxy(program, given)]]
    if program == "git" and operands and operands[0] in _GIT_ONLINE:
        remotes = operands[1:] if operands[0] in ("clone", "submodule") else operands[1:2]
        return [place(word) for word in remotes if "://" in word or re.match(r"[^/:]+[@.][^/:]+:", word)]
    if program in ("scp", "rsync"):
        return [(place(word)[0], 22) for word in operands if _REMOTE.match(word)]
    if program in ("ssh", "sftp"):
        return [(place(word)[0], 22) for word in operands[:1]]
    if program in ("nc", "netcat") and not given.has("-l"):
        return [place(word) for word in operands if not word.isdecimal()][:1]
    return []


def _proxy(program: str, given: arguments.Arguments) -> list[str]:
    return given.values("-x") if program == "curl" else []
