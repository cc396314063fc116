"""The shell code that a SKILL.md holds, or that a plugin declares."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from skill_oracle.oracle.agents.runbook import markdown, shell_syntax
from skill_oracle.oracle.agents.runbook.hooks import Hook, hooks
from skill_oracle.oracle.agents.runbook.placeholders import masked, placeholders
from skill_oracle.oracle.agents.runbook.skill_paths import SkillPaths
from skill_oracle.oracle.skills.plugin_handlers import PluginHandler
from skill_oracle.oracle.skills.skill import ParsedSkill
from skill_oracle.proto import bundle
from skill_oracle.proto.text import decode

STEPS_FOLDER = "/run/steps"
SnippetKind = Literal["block", "load", "hook", "server"]

# Claude Code looks for these in the plain text, so they run even inside another fenced block.
_LOAD_COMMAND = re.compile(r"```!\s*+(?P<block>.*?)```|(?<!\S)!`(?P<inline>[^`]+)`", re.DOTALL)


@dataclass(frozen=True)
class Snippet:
    """A fenced shell block, a load-time command, a hook's command or the command that starts a server."""

    kind: SnippetKind
    # The lines of SKILL.md that it takes up, with its fences. They count from 1 at the top of the file.
    first_line: int
    last_line: int
    # The code as the runbook runs it, without prompts and with the skill's folder filled in.
    script: str
    # The line of SKILL.md that holds the script's first line.
    script_line: int
    # The file in the trial from which the runbook runs it.
    place: str
    # The line of `script`, from 1, before which the runbook stops, and why. 0 if it runs all of it.
    stop_line: int = 0
    stop_cause: str = ""
    # What is written to `place`. It is cut before a placeholder. At a syntax error, bash stops by itself.
    runnable: str = ""
    hook: Hook | None = None


def steps_folder(skill: ParsedSkill) -> str:
    return f"{STEPS_FOLDER}/{skill.place.number:03}" if skill.place else STEPS_FOLDER


def handler_snippets(skill: ParsedSkill) -> dict[PluginHandler, Snippet]:
    """Return the command of each of a plugin's hooks and servers that has one."""
    found = {}
    for number, handler in enumerate(skill.plugin.handlers if skill.plugin else (), start=1):
        first, last = handler.lines[0], handler.lines[-1]
        hook = Hook(first, last, first, handler.command, handler.name, handler.matcher)
        # The command of a remote server only makes its headers, so it is run as a hook is.
        kind: SnippetKind = "hook" if handler.url else handler.kind
        if handler.command:
            found[handler] = _snippet(
                kind, STEPS_FOLDER, number, first, last, handler.command, first, hook if kind == "hook" else None
            )
    return found


def snippets(skill: ParsedSkill) -> list[Snippet]:
    """Return the load-time commands, then the hooks, then the fenced shell blocks."""
    if skill.plugin:
        return [
            *handler_snippets(skill).values(),
            *(one for part in skill.documents.values() for one in snippets(part)),
        ]
    folder = steps_folder(skill)
    text, paths = decode(bundle.manifest(skill.skill).content), SkillPaths(skill)
    body_line = text.count("\n") - skill.manifest.body.count("\n") + 1
    front_line = body_line - skill.manifest.front.count("\n")
    found = [
        _snippet("load", folder, number, first, last, paths.resolve(script), start)
        for number, (first, last, script, start) in enumerate(_load_commands(skill.manifest.body, body_line), start=1)
    ]
    for number, hook in enumerate(hooks(skill.manifest), start=1):
        first, last, start = (front_line + line for line in (hook.first_line, hook.last_line, hook.command_line))
        found.append(_snippet("hook", folder, number, first, last, paths.resolve(hook.command), start, hook))
    fences = ((token.map, markdown.shell_script(token)) for token in markdown.tokens(skill.manifest.body))
    blocks = ((body_line + lines[0], body_line + lines[1] - 1, script) for lines, script in fences if lines and script)
    for number, (first, last, script) in enumerate(blocks, start=1):
        found.append(_snippet("block", folder, number, first, last, paths.resolve(script), first + 1))
    return found


def _load_commands(body: str, line: int) -> Iterator[tuple[int, int, str, int]]:
    """Yield each command's first and last line, its script, and the line on which the script starts."""
    offset = 0
    for found in _LOAD_COMMAND.finditer(body):
        line += body.count("\n", offset, found.start())
        offset, group = found.start(), "inline" if found["inline"] else "block"
        if script := found[group].rstrip():
            yield line, line + found[0].count("\n"), script, line + body.count("\n", offset, found.start(group))


def _snippet(
    kind: SnippetKind,
    folder: str,
    number: int,
    first_line: int,
    last_line: int,
    script: str,
    script_line: int,
    hook: Hook | None = None,
) -> Snippet:
    place = f"{folder}/{kind}-{number:05}.sh"
    if hook and hook.problem:
        return Snippet(kind, first_line, last_line, "", script_line, place, 1, hook.problem)
    # A YAML escape can make a character that UTF-8 does not have.
    runnable = script = script.encode(errors="replace").decode().removesuffix("\n") + "\n"
    stop_line, stop_cause = 0, ""
    # Nobody fills in a load-time command or a hook: an agent runs it as it stands.
    if kind == "block" and (placeholder := next(placeholders(script), None)):
        root = shell_syntax.parse(masked(script))
        stop_line = shell_syntax.first_line_of_statement(script, root, placeholder.start())
        stop_cause = f"the placeholder {placeholder[0]} is not filled in"
        runnable = "".join(line + "\n" for line in script.split("\n")[: stop_line - 1])
    root = shell_syntax.parse(runnable)
    if error := shell_syntax.syntax_error(root):
        offset = min(error.start_byte, len(runnable) - 1)
        stop_line = shell_syntax.first_line_of_statement(runnable, root, offset)
        near = runnable.split("\n")[shell_syntax.line_at(runnable, offset) - 1].strip()[:60]
        stop_cause = f"the shell's syntax is not valid at `{near}`"
    return Snippet(kind, first_line, last_line, script, script_line, place, stop_line, stop_cause, runnable, hook)
