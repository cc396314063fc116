"""Globs for paths and hosts, and regular expressions that cannot backtrack."""

import functools
import re
from collections.abc import Callable, Iterable

import re2

_GLOB_PART = re.compile(r"/\*\*(?=/|$)|\*+|\?|[^*?/]+|/")


def glob_regex(glob: str) -> str:
    """`*` and `?` stay within a name. `/**` is any number of folders, none too."""
    if glob.startswith("**"):
        glob = "/" + glob
    wildcards = {"/**": "(?:/.*)?", "?": "[^/]"}
    parts = _GLOB_PART.findall(glob)
    return "".join(wildcards.get(part) or ("[^/]*" if "*" in part else re2.escape(part)) for part in parts)


@functools.lru_cache(maxsize=1024)
def globs(patterns: tuple[str, ...], trusted: bool = True) -> Callable[[str], object]:
    """Return a test for paths. Python's engine is quicker, but a skill's own globs could stall it."""
    if not patterns:
        return lambda _: False
    source = "(?s)" + "|".join(map(glob_regex, patterns))
    return re.compile(source).fullmatch if trusted else regex(source).fullmatch


@functools.lru_cache(maxsize=1024)
def regex(source: str) -> re.Pattern[str]:
    """Compile with RE2, whose patterns behave as Python's do. Raises ValueError."""
    options = re2.Options()
    options.log_errors = False
    try:
        compiled: re.Pattern[str] = re2.compile(source, options)
    except re2.error as error:
        cause = error.args[0].decode() if isinstance(error.args[0], bytes) else error.args[0]
        raise ValueError(f"{source!r} is not an RE2 expression: {cause}") from None
    return compiled


def host_matches(host: str, patterns: Iterable[str]) -> bool:
    """`*.a.example` covers every name below a.example, but not that name itself."""
    return any(host.endswith(pattern[1:]) if pattern.startswith("*") else host == pattern for pattern in patterns)
