"""Removes a task's own copy of the skill from both arms. Otherwise the no-skill arm would load the skill too."""

import json
import posixpath
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from skill_oracle.oracle.skills.front_matter import Manifest
from skill_oracle.oracle.skills.skill import plain_skill_name
from skill_oracle.oracle.tasks.task import Suite, Task
from skill_oracle.proto.wire import digest_of
from skill_oracle.sandbox.spec import Environment, Image, SeedFile, Step

_Holder = TypeVar("_Holder", Image, Step)

_SCRIPT = Path(__file__).with_name("remove_skill_copies.sh")
# The digest of a task whose copies were removed ends with this word and the skills' names. A worker reads those names
# to derive the same task.
_WITHOUT = " without "
# This matches a mention of skills or of an agent's folder, and content that cannot be inspected because it is binary or
# encoded. The next pattern matches content that is fetched.
_MAY_MAKE_SKILL = re.compile(rb"skill(?!-oracle)|\.(claude|agents|codex)\b|\0|base64|b64decode", re.IGNORECASE)
_FETCHES = re.compile(rb"://|git@")
_STAGE_OR_USER = re.compile(rb"^[ \t]*(FROM|USER)[ \t].*", re.IGNORECASE | re.MULTILINE)


def may_make_skills(files: Iterable[SeedFile], has_network: bool) -> bool:
    """Whether a set-up script or a Dockerfile with these files could leave a skill behind."""
    texts = (text for file in files for text in (file.path.encode(), file.content))
    return any(_MAY_MAKE_SKILL.search(text) or (has_network and _FETCHES.search(text)) for text in texts)


def without_copies(suite: Suite, names: Iterable[str]) -> Suite:
    """Return the suite without copies of the skills in `names`, which are the candidate and the baseline.

    A task that cannot hold a copy is unchanged.
    """
    wanted = sorted(set(names))
    return replace(suite, tasks=tuple(_without(task, wanted) for task in suite.tasks))


def with_digest(tasks: Iterable[Task], digest: str) -> Iterator[Task]:
    """Yield the tasks that have this digest, either as they are or once their copies of a skill are removed."""
    original, _, listed = digest.partition(_WITHOUT)
    names = [plain_skill_name(name) for name in listed.split()]
    derived = (_without(task, names) for task in tasks if task.digest == original)
    return (task for task in derived if task.digest == digest)


def _without(task: Task, names: Sequence[str]) -> Task:
    if not names:
        return task
    if task.variants:
        variants = tuple(_without(one, names) for one in task.variants)
        digest = task.digest + ("" if variants == task.variants else _WITHOUT + " ".join(names))
        return replace(task, digest=digest, variants=variants).at(0)
    environment = (_with_removal if task.may_make_skills else _with_fewer_files)(task.environment, names)
    if environment == task.environment:
        return task
    environment = replace(environment, digest=digest_of(environment.digest, names, _SCRIPT.read_text()))
    return replace(task, digest=task.digest + _WITHOUT + " ".join(names), environment=environment)


def _with_removal(environment: Environment, names: Sequence[str]) -> Environment:
    """Add a last set-up step that removes the copies, since only the finished files show what a script made."""
    command = ["/bin/sh", "-c", _SCRIPT.read_text(), "sh", *names]
    if image := environment.image:
        return replace(environment, image=_image_with_removal(image, command))
    assert environment.setup, "a task with no image has a set-up step"
    setup = replace(environment.setup, script=f"{environment.setup.script}\n{shlex.join(command)}")
    return replace(environment, setup=setup)


def _image_with_removal(image: Image, command: list[str]) -> Image:
    files = {file.path: file for file in image.files}
    dockerfile = files.get("Dockerfile") or SeedFile("Dockerfile", f"FROM {image.name}".encode(), owner=0)
    # A Docker build discards its changes to a volume, so a second run checks that nothing is left to remove.
    check = ["/bin/sh", "-c", 'left=$("$@") && echo "$left" && test -z "$left"', "sh", *command]
    lines = [f"RUN {json.dumps(one)}".encode() for one in (command, check)]
    *_, last = None, *_STAGE_OR_USER.finditer(dockerfile.content)
    if last and last[1].upper() == b"USER":
        lines = [b"USER 0", *lines, last[0]]
    files["Dockerfile"] = replace(dockerfile, content=b"\n".join([dockerfile.content, *lines, b""]))
    return replace(image, name="", files=tuple(files.values()))


def _with_fewer_files(environment: Environment, names: Sequence[str]) -> Environment:
    """Leave the copies out of a task whose files are copied unchanged, and so can be inspected here."""

    def fewer(holder: _Holder) -> _Holder:
        copies = tuple(f"{copy}/" for file in holder.files if (copy := _copy(file, environment.workdir, names)))
        kept = (file for file in holder.files if not f"{environment.workdir}/{file.path}/".startswith(copies))
        return replace(holder, files=tuple(kept))

    image, setup = environment.image, environment.setup
    return replace(environment, image=image and fewer(image), setup=setup and fewer(setup))


def _copy(file: SeedFile, workdir: str, names: Sequence[str]) -> str | None:
    """Return the folder or file to leave out if this file marks a copy of the skill.

    remove_skill_copies.sh applies the same rule.
    """
    folder, name = posixpath.split(path := f"{workdir}/{file.path}")
    if name.lower() != "skill.md":
        is_command = "/.claude/commands/" in path and name.endswith(".md")
        return path if is_command and plain_skill_name(name.removesuffix(".md")) in names else None
    declared = Manifest.read(file.content).sections().get("name", "").partition(":")[2].partition(" #")[0]
    if {plain_skill_name(posixpath.basename(folder)), plain_skill_name(declared)}.isdisjoint(names):
        return None
    return folder if "/skills/" in folder else path
