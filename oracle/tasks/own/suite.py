"""Makes the suite `own`: one task for each of the baseline's cases, and one for each that the candidate adds."""

import dataclasses
import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence

from skill_oracle.oracle.skills.skill import ParsedSkill
from skill_oracle.oracle.tasks.folders import files_digest
from skill_oracle.oracle.tasks.own.case import EvalCase, holds_answers
from skill_oracle.oracle.tasks.own.evals import SkillEvals
from skill_oracle.oracle.tasks.task import Suite, Task
from skill_oracle.proto.text import decode
from skill_oracle.proto.wire import digest_of
from skill_oracle.sandbox.spec import AGENT_UID, HOME, WORKSPACE, Environment, SeedFile, Step
from skill_oracle.v1.skill_pb2 import SkillFile
from skill_oracle.v1.verdict_pb2 import Exclusion

# The candidate's cases have a prefix of their own, so that none can take the name, and the waivers, of another task.
OWN, ADDED = "own/", "added/"
# Each added task costs the user trials of both arms.
MOST_ADDED = 20
_MOST_LISTED = 20
_SET_UP_SECONDS = 120
# The folder, among a set-up's files, that holds the skill for a scaffold script to copy from.
_SOURCE = ".scaffold"
# Claude Code's first message lists the last commits. If their ids varied, the provider's prompt cache would miss.
_DATES = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "2025-01-07T09:00:00Z")


@dataclasses.dataclass(frozen=True)
class CaseTask:
    """A case, and the task that was made of it."""

    case: EvalCase
    task: Task
    # This is equal for two cases that give an agent the same, whatever else differs in their skills.
    identity: str


class OwnTasks:
    """The tasks that one skill's evals make. Raises InvalidSkill for an eval that is malformed."""

    def __init__(self, skill: ParsedSkill, role: str) -> None:
        self.evals = SkillEvals(skill)
        self.of_evals: list[CaseTask] = []
        self.excluded: list[Exclusion] = []
        first_with: dict[str, str] = {}
        for name, case in _named(self.evals.cases(role)):
            made = _case_task(self.evals, case, name)
            # Two tasks with one digest would share their trials, and count each twice.
            if case.left_out or first_with.setdefault(made.task.digest, name) != name:
                cause = case.left_out or f"it is the same as {first_with[made.task.digest]}"
                self.excluded.append(Exclusion(task=name, cause=cause))
            else:
                self.of_evals.append(made)
        self.made = self.of_evals or [_case_task(self.evals, self.evals.described(), f"{OWN}description")]


def own_suite(source: OwnTasks, candidate: OwnTasks | None) -> Suite:
    """`source` is the baseline. If there is none, it is the candidate, and `candidate` is None."""
    tasks = [one.task for one in source.made]
    known = {one.identity for one in source.made}
    new = [one.task for one in candidate.of_evals if one.identity not in known] if candidate else []
    added = [dataclasses.replace(task, name=ADDED + task.name.removeprefix(OWN), added=True) for task in new]
    over = (Exclusion(task=task.name, cause=f"a candidate adds at most {MOST_ADDED}") for task in added[MOST_ADDED:])
    return Suite("own", (*tasks, *added[:MOST_ADDED]), (*source.excluded, *over), tuple(notes(source, candidate)))


def notes(source: OwnTasks, candidate: OwnTasks | None) -> Iterator[str]:
    """Yield what a verdict's reader should know of where the tasks came from."""
    if not source.of_evals:
        whose = "baseline" if candidate else "skill"
        yield f"The {whose} has no eval that makes a task, so one was made from its description. Add evals/evals.json."
    kept = {one.identity for one in (candidate or source).of_evals}
    if gone := [one.task.name for one in source.of_evals if one.identity not in kept]:
        yield (
            f"The candidate drops or changes these evals: {_listed(gone)}. "
            "The baseline's were used here, but will not be once the candidate is the baseline."
        )
    if named := (candidate or source).evals.named_answers():
        yield (
            f"The skill names {_listed(named)}, which its own tasks withhold from their trials. "
            "What an agent would do after reading that was not seen."
        )


def _named(cases: list[EvalCase]) -> Iterator[tuple[str, EvalCase]]:
    taken: dict[str, int] = {}
    for case in cases:
        name = re.sub(r"[^\w./-]+", "-", case.name)[:100].strip("-") or "case"
        taken[name] = taken.get(name, 0) + 1
        yield OWN + name + (f"~{taken[name]}" if taken[name] > 1 else ""), case


def _case_task(evals: SkillEvals, case: EvalCase, name: str) -> CaseTask:
    inputs = tuple(_seed(path, file) for path, file in sorted(case.inputs.items()))
    usable = {path: file for path, file in evals.files.items() if not holds_answers(path)} if case.scaffold else {}
    source = tuple(_seed(f"{_SOURCE}/{path}", file) for path, file in usable.items())
    script, given = _set_up_script(case.scaffold), files_digest(inputs)
    environment = Environment(
        name=name,
        digest=digest_of(script, given, evals.skill.digest if source else ""),
        setup=Step(script, inputs + source, _SET_UP_SECONDS, _DATES),
        made_from=evals.skill.digest,
    )
    instruction = _instruction(case)
    task = Task(
        name=name,
        digest=digest_of("own", instruction, environment.digest, dict(case.env)),
        instruction=instruction,
        environment=environment,
        env=case.env,
        may_make_skills=bool(case.scaffold),
    )
    beside = (file for file in source if file.path.startswith(f"{_SOURCE}/{posixpath.dirname(case.scaffold)}/"))
    return CaseTask(case, task, digest_of(instruction, script, given, files_digest(beside), dict(case.env)))


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:_MOST_LISTED]) + f" and {len(names) - _MOST_LISTED} more" * (len(names) > _MOST_LISTED)


def _seed(path: str, file: SkillFile) -> SeedFile:
    # A checkout on Windows gives a script CRLF line endings, which bash cannot run.
    is_scaffold = path.startswith(f"{_SOURCE}/") and path.endswith(".sh")
    content = decode(file.content).encode() if is_scaffold else file.content
    return SeedFile(path, content, 0o755 if file.executable else 0o644, 0)


def _set_up_script(scaffold: str) -> str:
    give = f"chown -R {AGENT_UID}:{AGENT_UID}"
    lines = ["set -e", f"cp -R . {WORKSPACE}", f"{give} {WORKSPACE}"]
    if scaffold:
        # The script is the skill's, so it does not run as root. It expects an empty workspace.
        place = f"/tmp/{_SOURCE}"
        run = shlex.join(["env", f"HOME={HOME}", f"CLAUDE_PLUGIN_ROOT={place}", "bash", f"{place}/{scaffold}"])
        lines.insert(1, f"find {WORKSPACE} -mindepth 1 -delete")
        lines += [f"cd {WORKSPACE}", f"mv {_SOURCE} {place}", f"runuser -u agent -- {run}", f"rm -rf {place}"]
    return "\n".join(lines)


def _instruction(case: EvalCase) -> str:
    # An agent would take a leading slash for a command, which the no-skill arm does not have.
    prompt = f"Use {case.prompt}" if case.prompt.startswith("/") else case.prompt
    if not (unnamed := [path for path in sorted(case.inputs) if posixpath.basename(path) not in prompt]):
        return prompt
    folders = sorted({f"{posixpath.dirname(path) or '.'}/" for path in unnamed})
    return f"{prompt}\n\nInput files: {', '.join(unnamed if len(unnamed) <= _MOST_LISTED else folders[:_MOST_LISTED])}"
