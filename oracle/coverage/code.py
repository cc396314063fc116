"""The coverage of changed code: scripts, and the commands in SKILL.md."""

import contextlib
import dataclasses
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise

from skill_oracle.oracle.agents.runbook.plugin_steps import answer_place
from skill_oracle.oracle.agents.runbook.snippets import Snippet, snippets
from skill_oracle.oracle.coverage import kinds, parts, statements
from skill_oracle.oracle.coverage.change import ChangedFile, SkillChange
from skill_oracle.oracle.coverage.languages.shell.statements import statements as shell_statements
from skill_oracle.oracle.coverage.languages.statement import Statement, Unparsable
from skill_oracle.oracle.coverage.observed import FileUse, Observed, Run
from skill_oracle.oracle.coverage.parts import Part
from skill_oracle.oracle.coverage.skill_md import SkillMd
from skill_oracle.oracle.dependencies.report import Shortfall
from skill_oracle.oracle.skills.plugin_handlers import PluginHandler
from skill_oracle.proto.text import decode
from skill_oracle.v1.skill_pb2 import SkillFile
from skill_oracle.v1.trace_pb2 import CodeRun
from skill_oracle.v1.verdict_pb2 import COVERAGE_STATUS_NOT_EXERCISED

_ADD_A_COMMAND = "Give a command in SKILL.md that runs it as written, or a test of the skill's own."
_REACH_IT = "Add a test, or a command in SKILL.md, that reaches these lines."
_LACKING = re.compile(r"the (?:module|program) (\S+) is missing")
_WHAT = {"block": "block", "load": "load-time command", "hook": "hook", "server": "server's command"}


@dataclasses.dataclass(frozen=True)
class TrialFiles:
    """What one trial showed, and where it had the skill's files."""

    observed: Observed
    skill_folder: str
    sources: Mapping[str, str]

    def path_in_skill(self, path: str) -> str:
        return self.sources.get(path) or path.removeprefix(self.skill_folder + "/")


class CodeCoverage:
    """Joins what all of a candidate's trials ran and opened."""

    def __init__(
        self, change: SkillChange, trials: Iterable[TrialFiles], shortfalls: Sequence[Shortfall], by_line: bool
    ) -> None:
        self._change, self._shortfalls, self._by_line = change, shortfalls, by_line
        # The runs are kept by the file's path in the skill. Those of SKILL.md's snippets are kept apart, by their paths
        # in the trial.
        self._runs: defaultdict[str, list[Run]] = defaultdict(list)
        self.uses: defaultdict[str, set[FileUse]] = defaultdict(set)
        self._snippets = snippets(change.candidate.skill)
        places = {snippet.place for snippet in self._snippets}
        places |= {answer_place(snippet) for snippet in self._snippets if snippet.kind == "server"}
        # Each language's module counts the repeats within a trial. A trial whose runs equal an earlier trial's adds
        # nothing.
        seen: set[tuple[Run, ...]] = set()
        for trial in trials:
            for run in () if trial.observed.runs in seen else trial.observed.runs:
                self._runs[run.path if run.path in places else trial.path_in_skill(run.path)].append(run)
            seen.add(trial.observed.runs)
            for use in trial.observed.uses:
                self.uses[trial.path_in_skill(use.path)].add(use)

    def was_interpreted(self, path: str) -> bool:
        """Tell whether an interpreter ran the file, which makes the file code whatever its name is."""
        return bool(self._runs.get(path))

    def of_script(self, file: ChangedFile) -> Iterator[Part]:
        assert file.new
        programs = kinds.programs(file.new) or sorted({run.interpreter for run in self._runs[file.path]})
        parse = statements.PARSERS.get(programs[0]) if not file.path.endswith((".pyc", ".pth")) else None
        if not parse:
            yield self._as_a_whole(file, programs)
            return
        runs = self._code_runs(file.path)
        try:
            every = parse(file.new.content, runs)
        except Unparsable as error:
            yield parts.not_exercised(f"It cannot be parsed: {error}.", "Correct that line.", [error.line])
            return
        old = statements.known(parse, [file.old.content] if file.old else [])
        changed = statements.changed(every, old)
        # A script that has become executable may now start where it could not, and one that has lost code may now
        # go on where it stopped.
        before = [one for copies in old.values() for one in copies]
        has_lost = len(every) < len(before) or (not runs and _working(every) < _working(before))
        must_start = file.old and (has_lost or (every and file.new.executable > file.old.executable))
        if must_start and all(one.exempt for one in changed):
            # A script with no statement reports nothing.
            started = runs or (not every and self.uses[file.path])
            yield parts.exercised("It ran.") if started else parts.not_exercised(*self._why_idle(file))
        elif runs and changed and not self._by_line:
            yield parts.exercised("It ran.")
        else:
            otherwise = self._why_unreached(runs) if runs else self._why_idle(file)
            yield from statements.judge(changed, lambda statement: self._why_failed(statement) or otherwise)

    def of_absence(self, gone: SkillFile) -> Iterator[Part]:
        """Yield a part for the code that still names a file which was deleted or moved, if no trial vouches for it."""
        candidate, is_script = self._change.candidate, bool(kinds.programs(gone))
        if not (pattern := candidate.naming(gone.path)):
            return
        sources = [(one.place, "a command of the skill", one.script.encode(), "bash") for one in self._snippets]
        for file in (candidate.files[path] for path in sorted(candidate.skill.used)):
            if (programs := kinds.programs(file)) and candidate.kind(file.path) == "code":
                sources.append((file.path, file.path, file.content, programs[0]))
        for place, title, content, program in sources:
            if not pattern.search(decode(content)):
                continue
            runs, parse = self._code_runs(place), statements.PARSERS.get(program)
            # A script's path is often kept in a variable, so to reach its name is not to reach its call.
            is_open = is_script or not (runs or self.uses[place])
            with contextlib.suppress(Unparsable):
                if parse:
                    naming = (one for one in parse(content, runs) if pattern.search(one.text) and not one.exempt)
                    is_open = any(is_script or not (one.ran or one.failure) for one in naming)
            if is_open:
                cause = f"{gone.path} is gone, and {title} still names it."
                yield parts.not_exercised(cause, "Take it out of that code too, or put it back.")

    def of_snippets(self, new: SkillMd, old: SkillMd | None, agent: str) -> Iterator[Part]:
        """Yield the coverage of the changed snippets. The cause names `agent` if that agent runs no snippets."""
        before = old.snippets if old else []
        known = {
            kind: statements.known(shell_statements, (one.script.encode() for one in before if one.kind == kind))
            for kind in _WHAT
        }
        for snippet in new.snippets:
            if old and new.identity(snippet) in old.commands:
                continue
            lines = range(snippet.first_line, snippet.last_line + 1)
            if not snippet.script:
                yield parts.not_exercised(f"A hook cannot be run: {snippet.stop_cause}.", "Give it a command.", lines)
                continue
            for part in self._of_snippet(snippet, known[snippet.kind], agent):
                # YAML may fold a hook's command into fewer lines or more.
                yield dataclasses.replace(part, lines=lines) if snippet.kind == "hook" and part.lines else part

    def of_handler(self, handler: PluginHandler, snippet: Snippet) -> Iterator[Part]:
        """Yield the coverage of a plugin's hook or server whose declaration is new."""
        found = self._of_snippet(snippet, statements.known(shell_statements, ()), "")
        if left := [part for part in found if part.status == COVERAGE_STATUS_NOT_EXERCISED]:
            yield from (
                dataclasses.replace(one, reason=f"The {handler.title}: {one.reason}", lines=handler.lines)
                for one in left
            )
        elif snippet.kind == "hook":
            yield parts.exercised(f"The {handler.title} ran.")
        elif self._runs.get(answer_place(snippet)):
            yield parts.exercised(f"The {handler.title} started, and was asked for its tools.")
        else:
            remedy = "Make it start with no key and no network, and name its packages in the config's [dependencies]."
            yield parts.not_exercised(
                f"The {handler.title} did not answer when asked for its tools.", remedy, handler.lines
            )

    def _of_snippet(self, snippet: Snippet, known: statements.Known, agent: str) -> Iterator[Part]:
        runs, offset = self._code_runs(snippet.place), snippet.script_line - 1
        what, lines = _WHAT[snippet.kind], snippet.script.splitlines(keepends=True)
        end = snippet.stop_line - 1 if snippet.stop_line else len(lines)
        if rest := self._new_lines(lines, end):
            cause = f"The {what} stops at line {snippet.stop_line + offset}: {snippet.stop_cause.rstrip('.')}."
            yield parts.not_exercised(cause, "Write it so that it runs as it stands.", (at + offset for at in rest))
        try:
            changed = statements.changed(shell_statements("".join(lines[:end]).encode(), runs), known)
        except Unparsable as error:
            yield parts.not_exercised(f"A {what} cannot be parsed: {error}.", "Correct it.", [error.line + offset])
            return
        if runs and changed and not self._by_line:
            yield parts.exercised(f"Its changed {what} ran.")
            return
        otherwise = self._why_unreached(runs)
        if agent:
            otherwise = f"The {agent} agent does not run a {what}.", "Choose an agent that does, such as runbook."
        yield from statements.judge(changed, lambda statement: self._why_failed(statement) or otherwise, offset)

    def _new_lines(self, lines: Sequence[str], start: int) -> list[int]:
        """The numbers of a snippet's lines after `start` that the baseline lacks, or that follow a removed line.

        They may not be valid shell, so they are compared as text.
        """
        baseline = self._change.baseline
        scripts = (one.script.split("\n") for one in (snippets(baseline.skill) if baseline else ()))
        pairs = {pair for script in scripts for pair in _with_previous(script).values()}
        old = {"", *(line for _, line in pairs)}
        return [
            number
            for number, (previous, line) in _with_previous(lines).items()
            if number > start and (line not in old or (previous in old and (previous, line) not in pairs))
        ]

    def _as_a_whole(self, file: ChangedFile, programs: Sequence[str]) -> Part:
        uses = [use for use in self.uses[file.path] if use.program in ("", *programs)]
        if any(use.succeeded for use in uses):
            return parts.exercised("It ran. Lines are followed only in Python, shell and JavaScript.")
        if uses:
            return parts.not_exercised("It failed, perhaps before its changed lines.", "Make it run to its end.")
        return parts.not_exercised(*self._why_idle(file))

    def _code_runs(self, path: str) -> list[CodeRun]:
        names = self._change.candidate.code_names
        return [
            CodeRun(
                line=run.line,
                column=run.column,
                end_line=run.end_line,
                end_column=run.end_column,
                text=run.text,
                # Libraries look for optional programs, and do without. Those are not the skill's commands.
                failure=run.failure if not run.optional_program or names(run.optional_program) else "",
            )
            for run in self._runs.get(path, ())
        ]

    def _why_failed(self, statement: Statement) -> tuple[str, str] | None:
        return (f"It did not run: {statement.failure}.", self._remedy(statement.failure)) if statement.failure else None

    def _why_unreached(self, runs: Sequence[CodeRun]) -> tuple[str, str]:
        failures = [run.failure for run in runs if run.failure]
        if failure := next((one for one in failures if _LACKING.match(one)), failures[-1] if failures else ""):
            return f"No trial reached these lines, after this: {failure}.", self._remedy(failure)
        return "No trial reached these lines.", _REACH_IT

    def _why_idle(self, file: ChangedFile) -> tuple[str, str]:
        assert file.new
        if file.new.content.partition(b"\n")[0].endswith(b"\r") and file.new.content.startswith(b"#!"):
            return "No trial ran it. It has CRLF line ends, which break its #! line.", "Save it with LF line ends."
        name = posixpath.basename(file.path)
        for snippet in self._snippets:
            if snippet.stop_line and name in "".join(snippet.script.split("\n")[snippet.stop_line - 1 :]):
                line, cause = snippet.script_line + snippet.stop_line - 1, snippet.stop_cause.rstrip(".")
                return f"No trial ran it. Its command stops at line {line} of SKILL.md: {cause}.", _ADD_A_COMMAND
        failures = sorted({run.failure for runs in self._runs.values() for run in runs if name in run.text} - {""})
        if failures:
            return f"No trial ran it: {failures[0]}.", self._remedy(failures[0])
        return "No trial ran it.", _ADD_A_COMMAND

    def _remedy(self, failure: str) -> str:
        if not (lacking := _LACKING.match(failure)):
            return "Save it with LF line ends." if "CRLF" in failure else _REACH_IT
        known = (one.remedy for one in self._shortfalls if one.name == lacking[1])
        return next(known, f"Name what provides {lacking[1]} in the config's [dependencies].")


def _working(found: Iterable[Statement]) -> int:
    return sum(not one.exempt for one in found)


def _with_previous(lines: Sequence[str]) -> dict[int, tuple[str, str]]:
    """Return each line of code, after the one before it, by its number."""
    code = {at: text for at, line in enumerate(lines, 1) if (text := line.strip()) and not text.startswith("#")}
    return dict(zip(code, pairwise(["", *code.values()]), strict=True))
