"""Counts the skills of a catalog whose evals the suite `own` takes.

    own_evals.py CATALOG

A skill counts if it has an `evals/evals.json`. Its evals are taken if at least one of them makes a task. No trial runs.
"""

import sys
from pathlib import Path

from figures import report
from skill_oracle.oracle.skills.skill import parse
from skill_oracle.oracle.tasks.own.suite import OwnTasks
from skill_oracle.proto.bundle import MANIFEST, pack
from skill_oracle.proto.errors import BadInput

TARGET = 98


def main(catalog: str) -> int:
    folders = [evals.parents[1] for evals in sorted(Path(catalog).rglob("evals/evals.json"))]
    skills, taken, tasks = [folder for folder in folders if (folder / MANIFEST).exists()], 0, 0
    for folder in skills:
        try:
            made = len(OwnTasks(parse(pack(folder), "skill"), "skill").of_evals)
            cause = "Each of its evals is excluded."
        except BadInput as error:
            made, cause = 0, str(error)
        taken, tasks = taken + bool(made), tasks + made
        if not made:
            print(f"{folder.name}: {cause}")
    detail = f"{taken} of {len(skills)}, with {tasks} tasks"
    return not report("skills whose evals are taken, in percent", 100 * taken / len(skills), detail, least=TARGET)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
