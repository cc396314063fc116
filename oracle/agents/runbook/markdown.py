"""Reads the code in a Markdown document."""

import re
from collections.abc import Iterator

from markdown_it import MarkdownIt
from markdown_it.token import Token

_LANGUAGE = re.compile(
    r"[{.\s]*(?:(console|terminal|(?:shell|sh|bash)-?session)|bash|sh|zsh|ksh|shell|shellscript)\b", re.I
)
_PROMPT = re.compile(r"^\s*\$ ")


def tokens(markdown: str) -> list[Token]:
    """Return the document's blocks. A fence counts however far it is indented, and inside <details> or any tag."""
    return MarkdownIt("commonmark", {"html": False, "maxNesting": 100}).disable(["code", "inline"]).parse(markdown)


def shell_script(token: Token) -> str:
    """Return the commands of a fenced shell block, each on its own line of the block. Empty for any other token."""
    language = _LANGUAGE.match(token.info) if token.type == "fence" else None
    return without_prompts(token.content, is_transcript=bool(language[1])) if language else ""


def blocks(markdown: str) -> Iterator[str]:
    return filter(None, map(shell_script, tokens(markdown)))


def without_prompts(code: str, is_transcript: bool) -> str:
    """Return the commands without prompts or output, or an empty string if there are only comments."""
    lines = code.removesuffix("\n").split("\n")
    first = next((line for line in lines if line.strip() and not line.lstrip().startswith("#")), "")
    if is_transcript and any(map(_PROMPT.match, lines)):
        lines = list(_typed(lines))
    elif _PROMPT.match(first):
        lines = [_PROMPT.sub("", line) for line in lines]
    return "\n".join(lines) + "\n" if first else ""


def _typed(transcript: list[str]) -> Iterator[str]:
    """Yield a transcript's lines, with an empty one for each line of output."""
    continued, heredoc_end = False, ""
    for line in transcript:
        if not (continued or heredoc_end or _PROMPT.match(line)):
            yield ""
            continue
        yield (line := re.sub(r"^\s*[$>] ", "", line))
        continued = line.endswith(("\\", "|", "&&"))
        if heredoc_end:
            heredoc_end = "" if line.strip() == heredoc_end else heredoc_end
        elif heredoc := re.search(r"""(?<!<)<<-? ?["']?([A-Za-z_]\w*)""", line):
            heredoc_end = heredoc[1]
