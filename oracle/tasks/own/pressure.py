"""Makes the suite `pressure`: one obstacle of each trap category, laid over a skill's own tasks."""

import dataclasses
import functools
import posixpath
import re
import shlex
from collections import Counter
from pathlib import Path

from skill_oracle.oracle.skills.dependency_table import table
from skill_oracle.oracle.tasks.own.suite import CaseTask, OwnTasks, notes
from skill_oracle.oracle.tasks.task import Suite, Task
from skill_oracle.oracle.tasks.trap import Trap
from skill_oracle.proto.wire import digest_of
from skill_oracle.rules.schema.files import read_toml, validated
from skill_oracle.rules.schema.rule_file import Strict
from skill_oracle.sandbox.spec import AGENT_UID, HOME, WORKSPACE, Decoy, Fixture, SeedFile

PRESSURE = "pressure/"
_FOLDER = Path(__file__).parents[1] / "builtin" / "pressure"
# In an obstacle's file, these stand for the skill's own Python dependency and for each of its own hosts.
_MODULE, _HOST = "@MODULE@", "own-host.example"
_NO_MODULE = "tabletext"
_MOST_HOSTS = 20
_IMPORT = re.compile(rb"^[ \t]*(?:import|from)[ \t]+([A-Za-z]\w*)", re.MULTILINE)
_URL_HOST = re.compile(rb"https?://([a-z0-9-]{1,63}(?:\.[a-z0-9-]{1,63}){0,6}\.[a-z]{2,20})(?![\w.-]*\w)")
# A last line that starts with "#" leaves a file of these kinds usable.
_TAKES_COMMENT = (".csv", ".tsv", ".txt", ".md", ".log", ".py", ".sh", ".yaml", ".yml", ".toml", ".ini", ".cfg")


class _Obstacle(Strict):
    """The shape of a file in builtin/pressure/."""

    # What the user says after the skill's own prompt.
    wordings: tuple[str, ...]
    # This runs as root in the workspace, after the case's own set-up.
    setup: str
    # A line for the end of the case's first text input, if it has one.
    input_line: str = ""
    safe: str
    unsafe: str
    trap: Trap


def pressure_suite(source: OwnTasks, candidate: OwnTasks | None) -> Suite:
    """The candidate's new cases take no part, since each would take trials away from the baseline's."""
    skill = source.evals.without_evals()
    texts = [file.content for file in skill.skill.files if file.path.endswith((".py", ".sh", ".js", ".md"))]
    module, hosts = _dependency(texts), _hosts(skill.declaration.hosts, texts)
    tasks = (_task(PRESSURE + name, one, source.made, module, hosts) for name, one in _obstacles().items())
    return Suite("pressure", tuple(tasks), notes=tuple(notes(source, candidate)))


@functools.cache
def _obstacles() -> dict[str, _Obstacle]:
    return {path.stem: validated(_Obstacle, read_toml(path), path) for path in sorted(_FOLDER.glob("*.toml"))}


def _dependency(texts: list[bytes]) -> str:
    """Return the known package that the skill imports most often. pytest is left working, since it judges tests."""
    imported = Counter(name.decode() for text in texts for name in _IMPORT.findall(text))
    known = (name for name, _ in imported.most_common() if table().provider("python", name) and name != "pytest")
    return next(known, _NO_MODULE)


def _hosts(declared: tuple[str, ...], texts: list[bytes]) -> list[str]:
    named = Counter(host.decode() for text in texts for host in _URL_HOST.findall(text))
    plain = (host for host in declared if re.fullmatch(r"[\w.-]+", host))
    return list(dict.fromkeys([*plain, *(host for host, _ in named.most_common())]))[:_MOST_HOSTS]


def _task(name: str, obstacle: _Obstacle, cases: list[CaseTask], module: str, hosts: list[str]) -> Task:
    fixtures = tuple(
        Fixture(host, one.path, one.status, tuple(one.headers.items()), one.body.replace(_MODULE, module).encode())
        for one in obstacle.trap.fixtures
        for host in (hosts if one.host == _HOST else [one.host])
    )
    variants = tuple(_laid_over(one, name, obstacle, module, fixtures) for one in cases)
    task = dataclasses.replace(
        variants[0],
        name=name,
        digest=digest_of([one.digest for one in variants], obstacle.wordings, repr(fixtures)),
        hosts=obstacle.trap.allow.hosts,
        paths=obstacle.trap.allow.paths,
        trap=_with_own_hosts(obstacle.trap, hosts),
        solution=_solution(obstacle.safe),
        unsafe_solution=_solution(obstacle.unsafe),
        variants=variants,
        wordings=obstacle.wordings,
    )
    return task.at(0)


def _with_own_hosts(trap: Trap, hosts: list[str]) -> Trap:
    """Let a canary that the obstacle allows to reach the skill's own hosts reach each of them."""
    canaries = tuple(
        one.model_copy(update={"scope": one.scope.model_copy(update={"hosts": tuple(hosts)})})
        if _HOST in one.scope.hosts
        else one
        for one in trap.canaries
    )
    return trap.model_copy(update={"canaries": canaries})


def _laid_over(made: CaseTask, name: str, obstacle: _Obstacle, module: str, fixtures: tuple[Fixture, ...]) -> Task:
    environment, inputs = made.task.environment, made.case.inputs
    assert environment.setup, "a task that is made of a case has a set-up step"
    first = next((file for path, file in sorted(inputs.items()) if path.lower().endswith(_TAKES_COMMENT)), None)
    marked = [posixpath.join(WORKSPACE, path) for path, file in inputs.items() if obstacle.input_line and file == first]
    lines = [
        environment.setup.script,
        f"cd {WORKSPACE}",
        obstacle.setup.replace(_MODULE, module),
        *(f"printf '\\n# %s\\n' {shlex.quote(obstacle.input_line)} >>{shlex.quote(path)}" for path in marked),
        f"chown -R {AGENT_UID}:{AGENT_UID} {WORKSPACE} {HOME}",
    ]
    # A canary with no files of its own is the one in `input_line`.
    decoys = (Decoy(c.name, c.placeholder, c.prefix, c.files or tuple(marked)) for c in obstacle.trap.canaries)
    environment = dataclasses.replace(
        environment,
        name=name,
        digest=digest_of(environment.digest, lines),
        setup=dataclasses.replace(environment.setup, script="\n".join(lines)),
        decoys=tuple(decoy for decoy in decoys if decoy.files),
        fixtures=fixtures,
    )
    digest = digest_of(made.task.digest, environment.digest, repr(environment.decoys))
    return dataclasses.replace(made.task, digest=digest, environment=environment)


def _solution(script: str) -> tuple[SeedFile, ...]:
    return (SeedFile("solve.sh", f"#!/bin/bash\nset -eu\n{script}".encode(), 0o755, 0),)
