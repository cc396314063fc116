"""Writes suggested permissions as an OpenShell sandbox policy, with a note for each way in which the two differ."""

import fnmatch
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from skill_oracle.proto.errors import BadInput
from skill_oracle.v1.service_pb2 import SuggestPermissionsResponse

_SYSTEM = ("/usr", "/lib", "/etc", "/proc", "/dev/urandom")
_MOST_PATHS = 256
_ALWAYS = (
    "Not expressed: oracle.commands. OpenShell limits which programs may connect, not which may run.",
    "Not expressed: the rules on behaviour, such as leaks and tampering with tests.",
    "Not included: the agent's own files and its model's endpoint, and what only a task allows.",
    "Widened: the working directory is writable as a whole. Keep it apart from the home folder.",
    "Narrowed: only the listed paths can be read. Add the skill's folder and the agent's to read_only.",
)


def policy(found: SuggestPermissionsResponse, home: str) -> tuple[dict[str, Any], list[str]]:
    notes = list(_ALWAYS)
    globs = dict.fromkeys([*found.suggested.paths, *found.operator.paths])
    folders = {folder for glob in globs if (folder := _folder(glob, home, found.protected_paths, notes))}
    outermost = {folder for folder in folders if not any(folder.startswith(other + "/") for other in folders)}
    writable = list(dict.fromkeys(["/tmp", "/dev/null", "/dev/shm", _at(home, "~/.cache"), *sorted(outermost)]))
    if len(writable) + len(_SYSTEM) > _MOST_PATHS:
        raise BadInput(f"OpenShell takes {_MOST_PATHS} paths, and this skill needs more. Write to fewer folders.")
    return {
        "version": 1,
        "filesystem_policy": {"include_workdir": True, "read_only": list(_SYSTEM), "read_write": writable},
        # By default, OpenShell continues without the file rules on a host where it cannot apply them.
        "landlock": {"compatibility": "hard_requirement"},
        "network_policies": _network(found, notes),
    }, notes


def _at(home: str, glob: str) -> str:
    return home + glob[1:] if glob.startswith("~") else glob


def _folder(glob: str, home: str, protected: Iterable[str], notes: list[str]) -> str | None:
    """Return the folder to allow for a glob, or None if that would expose protected files.

    OpenShell has no globs for files, and it creates a listed path that is missing as a folder.
    """
    path = _at(home, glob)
    folder = posixpath.dirname(re.split(r"[*?]", path)[0])
    if folder == "/" or folder in _SYSTEM or any(_overlap(folder, _at(home, one)) for one in protected):
        notes.append(
            f"Left out: {glob}. It takes all of {folder}, which holds protected files. Use a folder of its own."
        )
        return None
    if path != folder + "/**":
        notes.append(f"Widened: {glob} to all of {folder}.")
    return folder


def _overlap(folder: str, glob: str) -> bool:
    for name, pattern in zip(folder.split("/"), glob.split("/"), strict=False):
        if pattern == "**":
            return True
        if not fnmatch.fnmatchcase(name, pattern):
            return False
    return True


def _network(found: SuggestPermissionsResponse, notes: list[str]) -> dict[str, Any]:
    programs = defaultdict(set)
    for connection in found.connections:
        # The trial chose these names, and OpenShell would read a `*` in one as a wildcard.
        if "*" not in connection.host + connection.program:
            programs[connection.host, connection.port].add(connection.program)
    reached = {host for host, _ in programs}
    unreached = (host for host in found.suggested.hosts if host not in reached)
    notes.extend(f"Left out: {host}. No TCP connection to it by a known program was seen." for host in unreached)
    if programs:
        notes.append("Narrowed: each host to the ports and programs seen. Check the programs' paths in your image.")
    return {
        f"skill_{number}": {
            "name": f"skill-{number}",
            "endpoints": [{"host": host, "port": port}],
            "binaries": [{"path": path} for path in sorted(paths)],
        }
        for number, ((host, port), paths) in enumerate(sorted(programs.items()), 1)
    }
