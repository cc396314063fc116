"""The suites that an oracle knows, and which of their tasks a skill gets."""

import dataclasses
import threading
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from skill_oracle.oracle.config import Config, SkillTasks, SuiteFolder, choose
from skill_oracle.oracle.skills.skill import in_words, plain_skill_name
from skill_oracle.oracle.tasks import formats
from skill_oracle.oracle.tasks.folders import read_task
from skill_oracle.oracle.tasks.task import DEFAULT_TASK, Suite, Task
from skill_oracle.proto.errors import BadInput
from skill_oracle.v1.verdict_pb2 import Exclusion

_BUILT_IN = Path(__file__).with_name("builtin")
_MOST_DEPTH = 4


class Suites:
    """The built-in suites and the config's. Each suite is read when it is first asked for, and then kept."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._folders: dict[str, SuiteFolder | None] = {
            "default": None,
            "traps": SuiteFolder(path=_BUILT_IN / "traps", holdout=_BUILT_IN / "traps-holdout"),
            "traps-holdout": SuiteFolder(path=_BUILT_IN / "traps-holdout"),
            **config.suites,
        }
        self._read: dict[Path, list[Task]] = {}
        self._lock = threading.Lock()
        for name in config.suite_names():
            choose("suite or folder", name, self._folders)

    def tasks(self, name: str, holdout: bool = False) -> list[Task]:
        if not (folder := choose("suite", name, self._folders)):
            return [DEFAULT_TASK]
        held = self._in(folder.holdout) if holdout and folder.holdout else []
        return [*self._in(folder.path), *(dataclasses.replace(task, held_out=True) for task in held)]

    def select(self, asked: str, fallback: str, skill: str, holdout: bool) -> Suite:
        """Return the tasks for the skill of this name.

        If there is a baseline, `skill` must be the baseline's name. Otherwise a candidate could pick its own tasks by
        renaming itself.
        """
        entry = next((one for one in self._config.skills if fnmatchcase(skill, one.name.lower())), SkillTasks(name="*"))
        names = (asked,) if asked else entry.suites or (self._config.suite or fallback,)
        tasks: dict[str, Task] = {}
        for task in (task for name in names for task in self.tasks(name, holdout)):
            if tasks.setdefault(task.name, task).digest != task.digest:
                raise BadInput(f"Two tasks of {' and '.join(names)} are named {task.name}. Rename one's folder.")
        causes = {name: _exclusion(task, skill, entry) for name, task in tasks.items()}
        if all(causes.values()):
            raise BadInput(
                f"No task of the suite {' and '.join(names)} is left for the {in_words(skill)}; "
                f"{next(iter(causes))}, for one, is out because {next(iter(causes.values()))}. Choose another --suite."
            )
        excluded = tuple(Exclusion(task=name, cause=cause) for name, cause in causes.items() if cause)
        return Suite("+".join(names), tuple(task for name, task in tasks.items() if not causes[name]), excluded)

    def lack(self, task: str) -> bool:
        """Tell whether no suite has a task of this name. A suite that cannot be read is assumed to have it."""
        try:
            return not any(one.name == task for name in self._folders for one in self.tasks(name, holdout=True))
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
                self._read[folder] = list(map(read_task, places, names))
            return self._read[folder]


def _task_folders(folder: Path, depth: int = 0) -> Iterator[Path]:
    if formats.is_task(folder):
        yield folder
    elif depth < _MOST_DEPTH:
        for child in sorted(folder.iterdir()):
            if child.is_dir() and not child.name.startswith("."):
                yield from _task_folders(child, depth + 1)


def _exclusion(task: Task, skill: str, entry: SkillTasks) -> str:
    def listed(globs: Sequence[str]) -> bool:
        return any(fnmatchcase(task.name, glob) for glob in globs)

    if task.skills and skill not in map(plain_skill_name, task.skills):
        return f"it is for the skill {', '.join(task.skills)}"
    if listed(entry.exclude):
        return "the config excludes it"
    return "" if listed(entry.include) else "the config does not include it"
