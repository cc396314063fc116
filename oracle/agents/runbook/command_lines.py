"""Finds the command lines that a skill's documents give for the skill's own scripts."""

import posixpath
import re
from collections.abc import Iterator

from skill_oracle.oracle.agents.runbook import markdown, shell_syntax
from skill_oracle.oracle.agents.runbook.placeholders import masked, placeholders
from skill_oracle.oracle.agents.runbook.skill_paths import SkillPaths
from skill_oracle.oracle.skills.skill import ParsedSkill
from skill_oracle.proto import bundle
from skill_oracle.proto.text import decode

_INLINE_CODE = re.compile(r"(?<!`)(`{1,3})(?!`)(.{1,2000}?)(?<!`)\1(?!`)", re.DOTALL)
_DOCUMENT_SUFFIXES = (".md", ".markdown", ".mdx", ".rst", ".txt")
_PLAIN_LANGUAGES = ("", "text", "txt", "plain", "plaintext")
_TOLD_TO_RUN = re.compile(r"(?<!not )(?<!never )(?<!n't )\b(?:run|execute)[:*\s]*$", re.IGNORECASE)
# This matches a path that is only mentioned: alone, or with a description beside it as in a list of files.
_MENTION = re.compile(r"(?!\./)[^\s=]*/\S*(?:$|(?:\s\s|\t)\s*[^\s\\\"'$-]|\s+(?:[-\u2013\u2014#:→] |\())")
_CHANGES_FOLDER = re.compile(r"(?:cd|pushd|popd)\b")
# Each line is parsed with all the assignments before it, so very many of them would take too long.
_MOST_CONTEXT = 2**12
_ASSIGNS = re.compile(r"(?:export +)?[A-Za-z_]\w*=")


def command_lines(skill: ParsedSkill, paths: SkillPaths) -> Iterator[str]:
    """Yield each command line, resolved, with the `cd` commands and assignments that precede it in its block."""
    manifest = bundle.manifest(skill.skill).path
    stems = {posixpath.splitext(posixpath.basename(path))[0] for path in paths.scripts}
    stems |= {posixpath.basename(posixpath.dirname(path)) for path in paths.scripts if path.endswith("/__main__.py")}
    documents = {manifest: skill.manifest.body} | {
        file.path: decode(file.content)
        for file in skill.skill.files
        if stems and file.path != manifest and file.path.lower().endswith(_DOCUMENT_SUFFIXES)
    }
    for path, text in documents.items():
        if any(stem in text for stem in stems):
            for code, is_command in _code(text, shell_blocks=path != manifest):
                if any(stem in code for stem in stems):
                    yield from _own_commands(code, is_command, paths, posixpath.dirname(path))


def _code(document: str, shell_blocks: bool) -> Iterator[tuple[str, bool]]:
    """Yield each piece of code, and whether the document says that it is a command."""
    lines = document.split("\n")
    for token in markdown.tokens(document):
        if token.type == "fence" and token.info.strip().lower() in _PLAIN_LANGUAGES:
            yield markdown.without_prompts(token.content, is_transcript=True), False
        elif shell_blocks and (script := markdown.shell_script(token)):
            yield script, True
        elif token.type == "inline" and token.map:
            indented = (line.strip() for line in lines[slice(*token.map)] if line.startswith(("    ", "\t")))
            code = "\n".join(line for line in indented if "`" not in line)
            yield markdown.without_prompts(code, is_transcript=True), False
            for span in _INLINE_CODE.finditer(token.content):
                told = _TOLD_TO_RUN.search(token.content[max(0, span.start() - 20) : span.start()])
                yield span[2].replace("\\\n", "").replace("\n", " ").strip().removeprefix("$ "), bool(told)


def _own_commands(code: str, is_command: bool, paths: SkillPaths, beside: str) -> Iterator[str]:
    context, run_by_context = "", 0
    for written in _statements(code):
        statement = paths.resolve(written, beside) + "\n"
        is_complete = not any(placeholders(statement)) and not shell_syntax.syntax_error(shell_syntax.parse(statement))
        if _CHANGES_FOLDER.match(statement) and not is_complete:
            return
        # Outside a shell block, backticks are Markdown's.
        if not is_complete or ("`" in written and not is_command):
            continue
        if len(scripts := paths.scripts_run(context + statement)) > run_by_context:
            if not _MENTION.match(written) or (is_command and scripts[-1] in paths.executables):
                yield context + statement
        elif _CHANGES_FOLDER.match(statement) or (_ASSIGNS.match(statement) and _only_assigns(statement)):
            context, run_by_context = context + statement, len(scripts)
            if len(context) > _MOST_CONTEXT:
                return


def _only_assigns(statement: str) -> bool:
    kinds = ("variable_assignment", "variable_assignments", "declaration_command", "comment")
    return all(node.type in kinds for node in shell_syntax.parse(statement).named_children)


def _statements(code: str) -> list[str]:
    """Split shell code into its top-level statements, and any other text into its lines."""
    root = shell_syntax.parse(masked(code))
    if shell_syntax.syntax_error(root):
        return [line.strip() for line in re.split(r"(?<!\\)\n", code) if line.strip()]
    return [code[node.start_byte : node.end_byte] for node in root.named_children if node.type != "comment"]
