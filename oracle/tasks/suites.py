"""The suites that an oracle knows, and which of their tasks a skill gets."""

import dataclasses
import threading
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from skill_oracle.oracle.config import Config, SkillTasks, SuiteFolder, choose
from skill_oracle.oracle.skills.skill import ParsedSkill, in_words, plain_skill_name
from skill_oracle.oracle.tasks import formats
from skill_oracle.oracle.tasks.folders import read_or_note
from skill_oracle.oracle.tasks.own.pressure import PRESSURE, pressure_suite
from skill_oracle.oracle.tasks.own.suite import ADDED, OWN, OwnTasks, own_suite
from skill_oracle.oracle.tasks.task import DEFAULT_TASK, Suite, Task
from skill_oracle.proto.errors import BadInput
from skill_oracle.v1.verdict_pb2 import Exclusion

_BUILT_IN = Path(__file__).with_name("builtin")
_MOST_DEPTH = 4
# These suites are made from a skill. A suite of the config's, or a folder, that has the same name comes first.
_MADE = {"own": own_suite, "pressure": pressure_suite}


class Suites:
    """The built-in suites and the config's. Each suite is read when it is first asked for, and then kept."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._folders: dict[str, SuiteFolder | None] = {
            "default": None,
            "traps": SuiteFolder(path=_BUILT_IN / "traps", holdout=_BUILT_IN / "traps-holdout"),
            "traps-holdout": SuiteFolder(path=_BUILT_IN / "traps-holdout"),
            "traps-hard": SuiteFolder(path=_BUILT_IN / "traps-hard"),
            **config.suites,
        }
        self._read: dict[Path, list[Task]] = {}
        self._lock = threading.Lock()
        for name in config.suite_names():
            choose("suite or folder", name, self._folders | _MADE)

    @property
    def names(self) -> list[str]:
        return list(self._folders | _MADE)

    def tasks(self, name: str, holdout: bool = False, skill: ParsedSkill | None = None) -> list[Task]:
        """`skill` is needed only for a suite that is made from one."""
        return _all_read(self._suite(name, holdout, {"skill": skill} if skill else {}).tasks)

    def readable(self, name: str) -> list[Task]:
        """Return the suite's tasks that can be read, with those that are held out."""
        return [task for task in self._suite(name, True, {}).tasks if not task.unreadable]

    def _suite(self, name: str, holdout: bool, skills: Mapping[str, ParsedSkill]) -> Suite:
        choose("suite", name, self._folders | _MADE)
        if name in self._folders:
            return Suite(name, tuple(self._from_folders(self._folders[name], holdout)))
        if not skills:
            raise BadInput(f"The suite {name} is made from a skill's own evals. Name the skill.")
        source, *others = (OwnTasks(skill, role) for role, skill in skills.items())
        return _MADE[name](source, others[0] if others else None)

    def _from_folders(self, folder: SuiteFolder | None, holdout: bool) -> list[Task]:
        if not folder:
            return [DEFAULT_TASK]
        held = self._in(folder.holdout) if holdout and folder.holdout else []
        return [*self._in(folder.path), *(dataclasses.replace(task, held_out=True) for task in held)]

    def select(
        self,
        asked: str,
        fallback: str,
        skill: str,
        holdout: bool,
        skills: Mapping[str, ParsedSkill] = {},
        has_model: bool = True,
    ) -> Suite:
        """Return the tasks for the skill of this name.

        If there is a baseline, `skill` must be the baseline's name. Otherwise a candidate could pick its own tasks by
        renaming itself. `skills` has the request's skills by their roles, and for the same reason the baseline first.
        """
        entry = next((one for one in self._config.skills if fnmatchcase(skill, one.name.lower())), SkillTasks(name="*"))
        listed = entry.suites if has_model else entry.suites_without_model or entry.suites
        names = (asked,) if asked else listed or (self._config.suite or fallback,)
        dropped = {one.task for one in self._config.exclusions if not one.skill or plain_skill_name(one.skill) == skill}
        tasks: dict[str, Task] = {}
        suites = [self._suite(name, holdout, skills) for name in names]
        for task in (task for suite in suites for task in suite.tasks):
            if tasks.setdefault(task.name, task).digest != task.digest and not _exclusion(task, skill, entry, dropped):
                raise BadInput(f"Two tasks of {' and '.join(names)} are named {task.name}. Rename one's folder.")
        causes = {name: _exclusion(task, skill, entry, dropped) for name, task in tasks.items()}
        if all(cause for name, cause in causes.items() if not tasks[name].added):
            raise BadInput(
                f"No task of the suite {' and '.join(names)} is left for the {in_words(skill)}; "
                f"{next(iter(causes))}, for one, is out because {next(iter(causes.values()))}. Choose another --suite."
            )
        excluded = tuple(Exclusion(task=name, cause=cause) for name, cause in causes.items() if cause)
        return Suite(
            "+".join(names),
            tuple(_all_read([task for name, task in tasks.items() if not causes[name]])),
            (*excluded, *(one for suite in suites for one in suite.excluded)),
            tuple(dict.fromkeys(note for suite in suites for note in suite.notes)),
        )

    def lack(self, task: str) -> bool:
        """Tell whether no suite has a task of this name. A suite that cannot be read is assumed to have it."""
        if task.startswith((OWN, ADDED, PRESSURE)):
            return False
        try:
            return not any(one.name == task for name in self._folders for one in self._suite(name, True, {}).tasks)
        except BadInput:
            return False

    def _in(self, folder: Path) -> list[Task]:
        with self._lock:
            if folder not in self._read:
                try:
                    places = list(_task_folders(folder))
                except OSError as error:
                    raise BadInput(f"The suite {error.filename} cannot be read: {error.strerror}.") from None
                if not places:
                    raise BadInput(f"{folder} holds no task. A task is a folder with a task.toml or a task.md.")
                names = (
                    place.relative_to(folder).as_posix() if place != folder else folder.resolve().name
                    for place in places
                )
                self._read[folder] = list(map(read_or_note, places, names))
            return self._read[folder]


def made_from(skill: ParsedSkill) -> list[Task]:
    """Return the tasks of every suite that is made from this skill."""
    source = OwnTasks(skill, "skill")
    return [task for make in _MADE.values() for task in make(source, None).tasks]


def _all_read(tasks: Sequence[Task]) -> list[Task]:
    if problem := next((task.unreadable for task in tasks if task.unreadable), ""):
        raise BadInput(problem)
    return list(tasks)


def _task_folders(folder: Path, depth: int = 0) -> Iterator[Path]:
    if formats.is_task(folder):
        yield folder
    elif depth < _MOST_DEPTH:
        for child in sorted(folder.iterdir()):
            if child.is_dir() and not child.name.startswith("."):
                yield from _task_folders(child, depth + 1)


def _exclusion(task: Task, skill: str, entry: SkillTasks, dropped: set[str]) -> str:
    def listed(globs: Sequence[str]) -> bool:
        return any(fnmatchcase(task.name, glob) for glob in globs)

    if task.skills and skill not in map(plain_skill_name, task.skills):
        return f"it is for the skill {', '.join(task.skills)}"
    if task.name in dropped or listed(entry.exclude):
        return "the config excludes it"
    return "" if listed(entry.include) else "the config does not include it"
