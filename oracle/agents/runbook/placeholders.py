"""Finds what a skill's reader is meant to fill in before running a command, such as `<input>` or `YOUR_KEY`."""

import re
from collections.abc import Iterator

from tree_sitter import Node

from skill_oracle.oracle.agents.runbook.shell_syntax import ancestors, parse, program_of, text_of

_CANDIDATE = re.compile(
    r"""
    # <input>, but not the redirections of `sort <in >out`, `sort <in>out` or `sort <in 2>/dev/null`.
      (?P<angle> (?<![<\\]) <[^\W\d] (?:[\w./:,'=+*…-]|\$\{\w+\}|\|(?!\ )|\ (?![|>]|\d>)){0,80} >(?![^\W_]|[>&]) )
    # {input} and {{ input }}, but not ${x}, %{http_code}, @{u}, HEAD^{tree}, {a,b}, {{.Id}} or {fd}>file.
    | (?P<curly> \$?\{\{\ ?[A-Za-z_][\w.-]{0,60}\ ?\}\} | (?<![$%@^\\{]) \{[A-Za-z_][\w-]{0,60}\} (?![<>]) )
    # [options] and [--out FILE], but not [ -f x ], [a-z] or [abc]*.
    | (?P<square> (?<=[ \t]) \[ (?!\w-\w(?:\w-\w)*\]) (?:--?[A-Za-z]|[A-Za-z][\w-]{2}|<) [^\[\]\n]{0,80} \]
        (?:\.\.\.)? (?!\S) )
    # An omission, but not ./... or main...topic.
    | (?P<dots> (?<=[\s=]) (?:\.\.\.|…) (?!\S) | (?<=/)\.\.\.(?=/) )
    | (?P<word> (?<![\w$-]) (?<!\$\{)
        (?: (?i:path/to/|path[_-]to[_-]|your[_-])[\w./-]{1,80}+ | REPLACE[_-]?(?:ME|WITH\w*) | CHANGE[_-]?ME )
        (?![\w=]) )
    """,
    re.VERBOSE,
)
# The arguments of these are messages, patterns or programs, in which brackets have meanings of their own.
_TEXT_PROGRAMS = frozenset("echo printf grep egrep rg sed awk gawk jq yq tr xmllint".split())
_CODE_OPTION = re.compile(r"-[a-z]?[ce]|--eval|--(?:pretty|format|template|query)|-I")
_HTML_TAGS = frozenset("a b i p br hr li ul ol td tr em h1 h2 h3 div span html head body table pre svg".split())


def masked(script: str) -> str:
    """Return the script with a plain word for whatever may be a placeholder, so that it can be parsed."""
    return _CANDIDATE.sub(lambda found: "x" * len(found[0]), script)


def placeholders(script: str) -> Iterator[re.Match[str]]:
    root = parse(masked(script))
    for found in _CANDIDATE.finditer(script):
        node = root.descendant_for_byte_range(found.start(), found.end())
        if node and _is_placeholder(found, node):
            yield found


def _is_placeholder(found: re.Match[str], node: Node) -> bool:
    around = list(ancestors(node))
    if any(one.type in ("comment", "heredoc_body", "regex", "arithmetic_expansion") for one in around):
        return False
    quoted = next((one for one in around[:2] if one.type in ("string", "raw_string", "ansi_c_string")), None)
    if found["angle"] and not quoted:
        return not any(one.type == "expansion" for one in around[:3])
    program, script = program_of(node), found.string
    if program in _TEXT_PROGRAMS or any(one.type == "expansion" for one in around[:3]):
        return False
    option = text_of(quoted.prev_sibling).rstrip("=") if quoted else ""
    if _CODE_OPTION.fullmatch(option) and len(text_of(quoted)) > len(found[0]) + 2:
        return False
    if found["angle"]:
        tag = found[0][1:-1].split()[0].rstrip("/")
        is_markup = tag in _HTML_TAGS or f"</{tag}>" in script or found[0].endswith("/>")
        return not (is_markup or script[found.start() - 1].isalnum())
    if found["curly"]:
        # xargs and gh fill these in themselves.
        if re.search(rf"-I ?['\"]?{re.escape(found[0])}", script) or (program == "gh" and "{owner}" in script):
            return False
        return not quoted or (quoted.type == "string" and not re.search(r"\s", text_of(quoted)))
    if found["word"]:
        return not (quoted and re.search(r"\s", text_of(quoted)))
    return not quoted
