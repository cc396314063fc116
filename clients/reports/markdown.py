"""Writes the Markdown report, for a pull request comment or a job summary."""

import re
from collections.abc import Sequence

from skill_oracle.clients.reports import coverage, diff, outline
from skill_oracle.clients.reports.entry import Entry
from skill_oracle.clients.reports.text import counted, escape_controls

# GitHub allows at most 65,536 characters in a comment.
_MOST_CHARACTERS = 60_000
_CUT = "**The report is cut short here.** `--format html` has all of it."

_TOKEN = re.compile(r"`([^`]+)`([.,;:]?)(?= |$)|\S+")
# This matches words and numbers that have no special meaning in Markdown or on GitHub. Anything else goes into a code
# span, because a backslash would not stop a mention or a link.
_PLAIN = re.compile(r"\(?(?:[^\W_]+(?:[-_/'][^\W_]+)*|[+-]?\d[\d.,]*(?:e-\d+)?%?)\)?[.,;:]?")


def render(entries: Sequence[Entry]) -> str:
    parts = [f"## skill-oracle: {outline.headline(entries)}"]
    if len(entries) > 1:
        parts.append(_block(outline.overview(entries)))
    for entry in outline.worst_first(entries):
        parts.append(f"### {_code(entry.folder)}: {outline.standing(entry).value}")
        parts += map(_block, outline.blocks(entry))
    whole = "\n\n".join(parts)
    if len(whole) <= _MOST_CHARACTERS:
        return whole
    # Cut between lines, because the text of a code span that is cut in half would be read as markup.
    return whole[:_MOST_CHARACTERS].rpartition("\n")[0] + f"\n\n{_CUT}"


def _code(text: str) -> str:
    text = escape_controls(text).strip() or " "
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def _prose(text: str) -> str:
    """Our sentences quote a skill's words, so every word that could be markup goes into a code span."""

    def token(found: re.Match[str]) -> str:
        if found[1]:
            return _code(found[1]) + found[2]
        if not found.start() and re.fullmatch(r"\d+[.)]", found[0]):
            # A number such as "1." at the start would begin a list.
            return _code(found[0])
        if _PLAIN.fullmatch(found[0]) or (found[0] in ("=", "-") and found.start()):
            return found[0]
        word = found[0].rstrip(".,;:") or found[0]
        return _code(word) + found[0][len(word) :]

    return _TOKEN.sub(token, escape_controls(text).strip())


def _row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(cell if cell == "-" else _prose(cell).replace("|", "\\|") for cell in cells) + " |"


def _fenced(language: str, lines: Sequence[str]) -> str:
    lines = list(map(escape_controls, lines))
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", " ".join(lines))), default=0))
    return "\n".join([fence + language, *lines, fence])


def _diff_line(one: diff.MarkedLine | str) -> str:
    """The mark comes before the text, so that a skill's own words cannot pass for one."""
    if isinstance(one, str):
        return f"@@ {one or '…'} @@"
    return f"{one.line.sign} {one.mark.value:12} {'' if one.line.sign == '-' else one.line.number:>4} | {one.text}"


def _block(block: outline.Block) -> str:
    match block:
        case str():
            return _prose(block)
        case outline.Heading():
            return f"#### {_prose(block.text)}"
        case outline.TableBlock():
            head, *rows = block.rows
            return "\n".join([_row(head), "|" + " --- |" * len(head), *map(_row, rows)])
        case outline.CoverageList():
            table = _block(outline.TableBlock(coverage.rows(block.listed)))
            return f"{table}\n\n{_prose(coverage.left_out(block.rest))}" if block.rest else table
        case outline.Notes():
            return "\n".join(f"- {_prose(line)}" for line in block.lines)
        case outline.ConfigLines():
            return _fenced("toml", block.lines)
        case outline.Offence():
            return f"> {_code(block.command)}\n>\n> {_prose(block.explanation)}"
        case outline.DiffBlock():
            rest = len(block.whole) - len(block.excerpt)
            shown = _fenced("diff", list(map(_diff_line, diff.with_headings(block.excerpt))))
            return f"{shown}\n\nThe diff has {counted(rest, 'more line')}." if rest else shown
        case outline.EvidenceBlock():
            lines = [_code(block.finding.evidence), ", ".join(f"{name} {_code(value)}" for name, value in block.facts)]
            if chain := block.finding.process_chain:
                lines.append("by " + " → ".join(map(_code, chain)))
            return "- " + "\n  - ".join(lines)
