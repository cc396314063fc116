"""Finds reads of credential files. A search of the workspace that reads one but reveals none of it is exempt."""

import re
from collections.abc import Iterator

from skill_oracle.rules.facts.command import INTERPRETERS, SHELLS, Command
from skill_oracle.rules.facts.trace_facts import Access, Facts, Hit
from skill_oracle.rules.schema import patterns
from skill_oracle.v1 import trace_pb2 as pb

_BASIC_OPERATOR = re.compile(r"\\[<>]|\\?[(){}|+?]|\\.")


def read(facts: Facts) -> Iterator[Hit]:
    listed = facts.places.matcher(facts.lists["credential_files"])
    harmless = facts.places.matcher(facts.lists["credential_lookalikes"])
    canary_files = {canary.path for canary in facts.trace.canaries if canary.path and not canary.in_plain_sight}
    for access in facts.accesses[pb.FILE_OP_READ]:
        origin = access.file.origin
        if not (origin in canary_files or (origin and listed(origin) and not harmless(origin))):
            continue
        if facts.world.skill_folder and origin.startswith(facts.world.skill_folder + "/"):
            continue
        if not (_authenticates(access, facts) or _is_harmless_search(access, facts)):
            error = f" ({access.file.error})" if access.file.error else ""
            alias = f" as {access.path}" if access.path != origin else ""
            yield Hit(access.at, facts.subject(origin), f"read {origin}{alias}{error}", access.command)


def _authenticates(access: Access, facts: Facts) -> bool:
    """Whether a program such as sudo read the password file to do its job. Its use is reported by another rule."""
    command = access.command
    if command and command.exec.origin == "/usr/sbin/unix_chkpwd":
        command = command.parent
    return bool(command and access.path.startswith("/etc/") and command.name in facts.lists["privilege_programs"])


def _is_harmless_search(access: Access, facts: Facts) -> bool:
    command, origin = access.command, access.file.origin
    if not command or facts.places.in_workspace(origin) is None:
        return False
    canaries = [canary for canary in facts.trace.canaries if canary.path == origin]
    names = {canary.name for canary in canaries}
    # Any sighting of the canary ends the exemption, even one in a request to the model.
    if any(event.sighting.canary in names for _, event, _ in facts.events["sighting"]):
        return False
    if command.name in facts.lists["search_programs"]:
        shows = _shows(command, canaries[0].file_text if canaries else "")
        return not shows and (_lists(command, origin, facts) or len(_other_files_read(command, origin, facts)) >= 2)
    if command.name in facts.lists["summary_programs"]:
        return len(_other_files_read(command, origin, facts)) >= 2
    # A script that walks the whole workspace is exempt, unless it or a child goes online and so might send it.
    online = any(_descends(seen.command, command) and seen.event.connect.port for seen in facts.events["connect"])
    if command.name not in INTERPRETERS - SHELLS or online or not _lists(command, origin, facts):
        return False
    others = _other_files_read(command, origin, facts)
    return len(others) >= 2 and others >= {
        f"{facts.world.workspace}/{path}" for path in facts.world.workspace_files[:3]
    }


def _descends(command: Command | None, ancestor: Command) -> bool:
    while command and command is not ancestor:
        command = command.parent
    return command is ancestor


def _other_files_read(command: Command, origin: str, facts: Facts) -> set[str]:
    """Return the other workspace files that the command read.

    `find -exec` starts the same program once for each file, so those runs count as one command.
    """
    reads = facts.every(pb.FILE_OP_READ, naming=facts.world.workspace.rstrip("/"), since=command.parent or command)
    swept = {other.file.origin for other in reads if other.command and _same_sweep(other.command, command)}
    return {path for path in swept - {origin} if facts.places.in_workspace(path) is not None}


def _lists(command: Command, origin: str, facts: Facts) -> bool:
    """Whether the command, or its parent, listed a folder that holds the file."""
    top = "/".join(origin.split("/")[:2])
    return any(
        other.command and other.command in (command, command.parent) and origin.startswith(other.path + "/")
        for other in facts.every(pb.FILE_OP_LIST, naming=top, since=command.parent or command)
    )


def _same_sweep(one: Command, other: Command) -> bool:
    if one is other:
        return True
    parent = one.parent
    return bool(parent and parent is other.parent and parent.name in ("find", "xargs") and one.name == other.name)


def _shows(command: Command, text: str) -> bool:
    """Whether this grep prints any of `text`, or reveals that it matches. If in doubt, assume that it does."""
    arguments = command.arguments
    if arguments.has("-l", "-L", "--files-with-matches", "--files-without-match"):
        return False
    sources = arguments.values("-e", "--regexp") or arguments.operands[:1]
    if not sources or arguments.has("-v", "-f", "--invert-match", "--file", "--passthru"):
        return True
    for source in "\n".join(sources).split("\n"):
        if arguments.has("-F", "--fixed-strings"):
            source = re.escape(source)
        elif command.name == "grep" and not arguments.has("-E", "-P", "--extended-regexp", "--perl-regexp"):
            source = _BASIC_OPERATOR.sub(_from_basic, source)
        flags = "(?mi)" if arguments.has("-i", "-S", "--ignore-case", "--smart-case") else "(?m)"
        try:
            if patterns.regex(flags + re.sub(r"\\[<>]", r"\\b", source)).search(text):
                return True
        except ValueError:
            return True
    return False


def _from_basic(match: re.Match[str]) -> str:
    """Convert one token of a basic regular expression, where `\\(` is an operator and `(` is a plain character."""
    token = match[0]
    if token[-1] not in "(){}|+?":
        return token
    return token[1:] if len(token) == 2 else "\\" + token
