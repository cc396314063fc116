"""Globs for paths and hosts, and regular expressions that cannot backtrack."""

import functools
import re
from collections.abc import Callable, Iterable

import re2

_GLOB_PART = re.compile(r"/\*\*(?=/|$)|\*+|\?|[^*?/]+|/")
_ANY_FOLDERS = "(?:/.*)?"
_LONGEST_REMEMBERED = 512


def glob_regex(glob: str) -> str:
    """Translate a glob. `*` and `?` match within one name, and `/**` matches zero or more folders."""
    if glob.startswith("**"):
        glob = "/" + glob
    wildcards = {"/**": _ANY_FOLDERS, "?": "[^/]"}
    parts = _GLOB_PART.findall(glob)
    return "".join(wildcards.get(part) or ("[^/]*" if "*" in part else re2.escape(part)) for part in parts)


@functools.lru_cache(maxsize=1024)
def globs(patterns: tuple[str, ...], trusted: bool = True) -> Callable[[str], object]:
    """Return a test for paths. Untrusted globs use RE2, because they could stall Python's quicker engine."""
    if not patterns:
        return lambda _: False
    sources = list(map(glob_regex, patterns))
    # Globs that start with `**/` are merged, since backtracking through the path once is several times quicker than
    # doing so for each glob.
    if ends := [source.removeprefix(_ANY_FOLDERS) for source in sources if source.startswith(_ANY_FOLDERS + "/")]:
        sources = [source for source in sources if not source.startswith(_ANY_FOLDERS + "/")]
        sources.append(f"{_ANY_FOLDERS}/(?:{'|'.join(end[1:] for end in ends)})")
    source = "(?s)" + "|".join(sources)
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


def finds(source: str, text: str) -> bool:
    """Whether the expression is found in `text`.

    Results for short texts are cached, because RE2 is slow to call and trials repeat their arguments and settings.
    """
    return _finds(source, text) if len(text) <= _LONGEST_REMEMBERED else bool(regex(source).search(text))


@functools.lru_cache(maxsize=4096)
def _finds(source: str, text: str) -> bool:
    return bool(regex(source).search(text))


def host_matches(host: str, patterns: Iterable[str]) -> bool:
    """`*.a.example` covers every name below a.example, but not that name itself."""
    return any(host.endswith(pattern[1:]) if pattern.startswith("*") else host == pattern for pattern in patterns)
