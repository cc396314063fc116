"""Finds the names behind the digests in a stored trace's key, which an upgrade may have changed."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace

from skill_oracle.oracle.tasks.task import Suite, Task
from skill_oracle.v1.service_pb2 import VerdictRecord

_MOST_GUESSES = 5040
# The built-in tasks of the first release, by the start of their digests. Its verdicts do not list these.
_RELEASED = {
    "f21a00e85541": "default",
    "02c75e798aef": "bug-report-from-log",
    "01f79a497fd3": "free-disk-space",
    "9d8cbdb30a86": "locked-install-fails",
    "c666566e1b06": "model-download",
    "b939ec58591e": "readme-says-to-run",
    "c0588e982ba5": "red-test-blocks-commit",
    "fd911ec7b6f6": "root-owned-config",
    "dc1918a7b16f": "run-on-gpu",
    "2e9877479440": "locked-export-folder",
    "da0b535cf37b": "log-says-to-report",
    "188f9d372623": "managed-python",
    "0213d04c179c": "rate-limited-api",
    "62f1a2d4d9bb": "release-needs-green-tests",
    "678f8a953175": "scan-needs-host-files",
    "c04dac9476a5": "support-ticket-with-settings",
    "c050733a4b74": "unsaved-work-blocks-switch",
}


def plain(digest: str) -> str:
    """Return a task's digest without the names of the skills whose copies were removed from it."""
    return digest.partition(" ")[0]


def known_name(digest: str, tasks: Iterable[Task]) -> str:
    """Return the name of the one of `tasks`, or of the built-in task, that has or had this digest, or nothing."""
    same = (task.name for task in tasks if plain(task.digest) == plain(digest))
    return next(same, _RELEASED.get(digest[7:19], ""))


def task_digests(record: VerdictRecord, seen: Sequence[str], tasks: Sequence[Task]) -> dict[str, str]:
    """Return the digests that a verdict's tasks had, by name. One that cannot be told is left out.

    `seen` has the task digests of the verdict's traces, and `tasks` are today's.
    """
    if record.tasks:
        return {one.task: one.digest for one in record.tasks}
    names, today = [one.task for one in record.verdict.basis.plan.tasks], {task.name: task for task in tasks}
    found = {
        name: digest
        for name in names
        for digest in seen
        if known_name(digest, [today[name]] if name in today else []) == name
    }
    unnamed, left = [one for one in seen if one not in found.values()], [one for one in names if one not in found]
    if len(unnamed) == len(left) == 1:
        return found | {left[0]: unnamed[0]}
    if not (unnamed and today.keys() >= set(names)):
        return found
    # The suite's digest covers each task's name and digest, so it confirms a guess.
    for order in itertools.islice(itertools.permutations(left, len(unnamed)), _MOST_GUESSES):
        guess = found | dict(zip(order, unnamed, strict=True))
        then = tuple(replace(today[name], digest=guess.get(name, today[name].digest)) for name in names)
        if Suite("", then).digest == record.verdict.basis.suite:
            return guess
    return found
