"""Turns a path into the narrowest glob that still matches when its dates, ids or random parts change."""

import re
from collections.abc import Collection

from skill_oracle.rules.facts.trace_facts import Facts

_FIXED_WIDTH = re.compile(
    r"(?<![0-9a-f])(?:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?=[a-f]*\d)[0-9a-f]{12,})(?![0-9a-f])"
    r"|(?<!\d)20\d\d(?:[-_./]?[01]\d(?:[-_./]?[0-3]\d(?:[-_T ]?\d\d(?:[-_:.]?\d\d){0,2})?)?)(?!\d)"
)
_NUMBER = re.compile(r"\d+")
_RANDOM = re.compile(r"(?<=^tmp)\w{6,}|(?!tmp)(?=[a-z]*[A-Z0-9_])\w{6,}", re.ASCII)
# If more names than this differ only in a number, the number becomes a wildcard.
_MOST_NUMBERED = 4


def glob_of(path: str, facts: Facts, alike: Collection[str]) -> str:
    """Return the glob for `path`. `alike` holds every path that the rules give the same subject, `path` included."""
    names = path.split("/")
    depth = max(at for at in range(2, len(names) + 1) if at == 2 or not _is_inside(names[:at], facts))
    kept = [_name("/".join(names[:at]), facts) for at in range(2, depth + 1)]
    glob = _FIXED_WIDTH.sub(lambda found: re.sub("[0-9a-f]", "?", found[0]), "/" + "/".join(kept))
    if depth < len(names):
        return glob + "/**"
    # A long number is probably a pid or a timestamp. Its width varies, so it becomes `*`.
    series = len(alike) > _MOST_NUMBERED
    varies = [len({tuple(other.split("/")[at : at + 1]) for other in alike}) > 1 for at in range(len(names))]
    return "/".join(
        _NUMBER.sub("*", name) if series and differs else re.sub(r"\d{5,}", "*", name)
        for name, differs in zip(glob.split("/"), varies, strict=True)
    )


def _is_inside(names: list[str], facts: Facts) -> bool:
    """Say whether the path is inside a folder, such as a clone or an install, that the rules count as one effect."""
    path = "/".join(names)
    return facts.subject(path) == facts.subject(path + "/file.name") == facts.subject("/".join(names[:-1]))


def _name(path: str, facts: Facts) -> str:
    # These characters become `?`, because a glob has no escapes and braces would be read as a folder's placeholder.
    name = "".join(c if c.isprintable() and c not in "*{}" else "?" for c in path.rpartition("/")[2])
    if facts.subject(path).endswith("/*") and (parts := list(_RANDOM.finditer(name))):
        return name[: parts[-1].start()] + "?" * len(parts[-1][0]) + name[parts[-1].end() :]
    return name
