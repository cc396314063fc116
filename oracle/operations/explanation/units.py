"""Splits a file into the units of a change: sentences of prose, and lines of code with their statements."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import tree_sitter_javascript
import tree_sitter_python
from tree_sitter import Language, Node, Parser

from skill_oracle.oracle.agents.runbook import markdown
from skill_oracle.oracle.coverage.kinds import programs
from skill_oracle.oracle.coverage.languages.shell.parser import tree as shell_tree
from skill_oracle.oracle.operations.explanation import saving
from skill_oracle.oracle.skills.skill import NOT_PROSE
from skill_oracle.v1.skill_pb2 import SkillFile

# A larger file is one part, since comparing it unit by unit could take minutes.
_MOST_BYTES = 2**18
_PROSE = (".md", ".markdown", ".mdx", ".rst", ".txt")
_FRONT = re.compile(r"\s*---[ \t\r\xa0]*\n.*?^(?:---|\.\.\.)[ \t\r\xa0]*$", re.DOTALL | re.MULTILINE)
_FIELD = re.compile(r"""^["']?([A-Za-z_][\w.-]*)["']?[ \t]*:.*(?:\n(?![\w"']|---|\.\.\.).*)*""", re.MULTILINE)
_MARKER = r"(?:[-*+]|\d{1,9}[.)]|#{1,6})[ \t]"
# A stop inside one of these does not end a sentence, since taking out one half would leave the other unclosed.
_SPAN = (
    r"`[^`\n]*`|\b(?:e\.g|i\.e|etc|vs)\.|\*\*[^*\n]+\*\*|\([^()\n]*\)|\[[^\[\]\n]*\]"
    r"|[\uff08\u300c][^\uff08\uff09\u300c\u300d\n]*[\uff09\u300d]"
)
# A sentence ends at a stop, or at the end of its paragraph or item. A heading or a table's row is one sentence.
_SENTENCE = re.compile(
    rf"(?:(?:>|{_MARKER})[ \t]*)*(?P<text>(?<=#[ \t])[^\r\n]+|\|[^\r\n]*|(?:{_SPAN}|\S)(?:{_SPAN}|.)*?"
    rf"(?:(?:[.!?][\"')*_\u201d]*|(?<=[.!?]\))|(?<=[.!?]\*\*))(?=\s)|[\u3002\uff01\uff1f]|(?<=\u3002[\uff09\u300d])"
    rf"|(?<=\S)(?=\s*\Z|[ \t\r]*\n[ \t\r]*(?:[\n|>]|{_MARKER}))))",
    re.DOTALL,
)
_LINE = re.compile(r"\S[^\n]*(?<!\r)")
# The children of these nodes are statements.
_BLOCKS = {"program", "module", "block", "statement_block", "class_body", "switch_case", "compound_statement"}
_BLOCKS |= {"do_group", "if_statement", "elif_clause", "else_clause", "case_item", "subshell"}
_BRANCHES = {"elif_clause", "else_clause"}


def _tree(language: Language, source: bytes) -> Node:
    return Parser(language).parse(source).root_node


# For each language, its parser and the statement that does nothing.
_LANGUAGES: dict[str, tuple[Callable[[bytes], Node], str]] = {
    "bash": (shell_tree, ":"),
    "python": (partial(_tree, Language(tree_sitter_python.language())), "pass"),
    "node": (partial(_tree, Language(tree_sitter_javascript.language())), ""),
}


@dataclass(frozen=True)
class Unit:
    """A sentence, a line of code or a field of the front matter. A file is its units, each after its `lead`."""

    text: str
    offset: int
    # The white space and any list marker since the unit before.
    lead: str = ""
    line: int = 0
    # The offsets at which its statement and those around it start, innermost first. Empty in an unknown language.
    statements: tuple[int, ...] = ()
    is_prose: bool = False
    # It holds the skill's name or declaration, which every partial mutant takes from the candidate.
    is_fixed: bool = False
    # It starts a statement in this block, which must hold `filler` if it is left empty.
    block: int | None = None
    filler: str = ""

    @property
    def key(self) -> str:
        """What is compared. Prose may be wrapped anew, but the indentation of code counts."""
        return " ".join(self.text.split()) if self.is_prose else self.lead.rpartition("\n")[2] + self.text


class SplitFile(NamedTuple):
    """A text file's units and its form. The last unit is empty, and has the file's final white space."""

    units: list[Unit]
    form: saving.FileForm


def split(file: SkillFile) -> SplitFile | None:
    """Return None if the file cannot be split."""
    if len(file.content) > _MOST_BYTES or not (read := saving.read(file)):
        return None
    text, form = read
    is_prose = file.path.lower().endswith(_PROSE)
    found = _document(text) if is_prose else _code(text, 0, "".join(programs(file)[:1]))
    units, end, line = [], 0, 1
    for unit in (*found, Unit("", len(text), is_prose=True, is_fixed=True)):
        line += text.count("\n", end, unit.offset)
        units.append(replace(unit, lead=text[end : unit.offset], line=line))
        end, line = unit.offset + len(unit.text), line + unit.text.count("\n")
    return SplitFile(units, form)


def _document(text: str) -> Iterator[Unit]:
    done = 0
    if front := _FRONT.match(text):
        yield Unit("---", text.index("---"), is_prose=True, is_fixed=True)
        for field in _FIELD.finditer(front[0]):
            at = field.start()
            yield Unit(field[0].rstrip(), at, statements=(at,), is_prose=True, is_fixed=field[1] in NOT_PROSE)
        done = len(front[0].rstrip())
        yield Unit(text[done - 3 : done], done - 3, is_prose=True, is_fixed=True)
    body = text[done:]
    starts = [done, *(done + found.end() for found in re.finditer(r"\r\n|\r|\n", body)), len(text)]
    for token in markdown.tokens(body):
        if token.type == "fence" and token.map:
            first, stop = token.map
            inner = starts[first + 1], starts[min(first + 1 + token.content.count("\n"), stop)]
            fence = text.index(token.markup, starts[first])
            yield from _sentences(text, done, starts[first])
            yield Unit(text[fence : inner[0]].rstrip(), fence, statements=(fence,))
            language = "bash" if markdown.shell_script(token) else "python" * token.info.startswith("py")
            for unit in _code(text[inner[0] : inner[1]], inner[0], language):
                yield replace(unit, statements=(*unit.statements, fence))
            done = starts[stop]
            for closing in _LINE.finditer(text, inner[1], done):
                yield Unit(closing[0], closing.start(), statements=(fence,))
    yield from _sentences(text, done, len(text))


def _sentences(text: str, start: int, stop: int) -> Iterator[Unit]:
    for found in _SENTENCE.finditer(text, start, stop):
        yield Unit(found["text"], found.start("text"), statements=(found.start("text"),), is_prose=True)


def _code(text: str, offset: int, language: str) -> Iterator[Unit]:
    lines, row, counted = {}, 0, 0
    for found in _LINE.finditer(text):
        row, counted = row + text.count("\n", counted, found.start()), found.start()
        lines[row] = found
    if language not in _LANGUAGES:
        yield from (Unit(found[0], offset + found.start()) for found in lines.values())
        return
    parse, filler = _LANGUAGES[language]
    root = parse(text.encode())
    for row, found in lines.items():
        column = found.start() - text.rfind("\n", 0, found.start()) - 1
        around = list(_statements(root.descendant_for_point_range((row, column), (row, column + 1))))
        # Statements that start on one line cannot be parted.
        rows = dict.fromkeys(node.start_point.row for node in around if node.start_point.row in lines) or [row]
        unit = Unit(found[0], offset + found.start(), statements=tuple(offset + lines[one].start() for one in rows))
        block = around[0].parent if around and around[0].start_point.row == row else None
        if block and block.parent and around[0].type != "comment":
            unit = replace(unit, block=offset + block.start_byte, filler=filler)
        yield unit


def _statements(node: Node | None) -> Iterator[Node]:
    """Yield the statements that hold this node, innermost first."""
    while node and node.parent:
        if node.is_named and node.parent.type in _BLOCKS and node.type not in {*_BRANCHES, "block", "statement_block"}:
            yield node
        node = node.parent
