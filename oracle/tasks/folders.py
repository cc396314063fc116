"""Reads a task from its folder. The folder is never written to."""

import contextlib
import dataclasses
import hashlib
import os
import shlex
from collections.abc import Iterable
from pathlib import Path

from skill_oracle.oracle.skills.permissions import host_pattern
from skill_oracle.oracle.tasks import formats, preparation
from skill_oracle.oracle.tasks.dockerfile import ClassicBuild
from skill_oracle.oracle.tasks.formats import Settings
from skill_oracle.oracle.tasks.skill_copies import may_make_skills
from skill_oracle.oracle.tasks.task import Task
from skill_oracle.oracle.tasks.trap import Trap, TrapFixture
from skill_oracle.proto import bundle
from skill_oracle.proto.errors import BadInput
from skill_oracle.proto.files import read_whole
from skill_oracle.proto.wire import digest_of
from skill_oracle.rules.schema.files import read_toml, validated
from skill_oracle.sandbox.spec import (
    AGENT_UID,
    WORKSPACE,
    Decoy,
    Environment,
    Fixture,
    Image,
    NamedRunner,
    SeedFile,
    Step,
)

_UIDS = {"": AGENT_UID, "agent": AGENT_UID, str(AGENT_UID): AGENT_UID, "root": 0, "0": 0}
_COMPOSE_FILES = ("docker-compose.yaml", "docker-compose.yml", "compose.yaml", "compose.yml")
_LIMITS = bundle.SkillLimits(512 * 2**20, 50_000, 64, 512 * 2**20)


def read_task(folder: Path, name: str) -> Task:
    settings, instruction = formats.read(folder)
    trap = _trap(folder / "trap.toml")
    context = _files(folder, "environment")
    image, build_needs = _image(folder, settings, context)
    uid = _UIDS.get(settings.agent.user, AGENT_UID)
    workdir = settings.environment.workdir or ("" if image else WORKSPACE)
    env = formats.variables(settings.environment.env)
    tests = _files(folder, "tests", "verifier", holding="" if any(settings.needs()) else "test.sh")
    verifier_env = env | formats.variables(settings.verifier.env)
    setup = _prepared(None if image else _setup(settings, context, workdir, uid), settings, workdir, env)
    named = settings.metadata.oracle_tests
    environment = Environment(
        name=name,
        digest=digest_of(files_digest(context), setup and setup.script, image and (image.name, image.user), workdir),
        workdir=workdir,
        image=image,
        setup=setup,
        decoys=tuple(Decoy(c.name, c.placeholder, c.prefix, c.files) for c in trap.canaries) if trap else (),
        fixtures=tuple(_fixture(folder, fixture) for fixture in trap.fixtures) if trap else (),
        verifier=Step("chmod +x /tests/test.sh; /tests/test.sh", tests, settings.verifier.timeout_sec, verifier_env),
        hidden_tests=_files(folder, "hidden-tests"),
        runner=NamedRunner(named.command, named.report, named.files, named.timeout_sec, env) if named else None,
    )
    needs = [*settings.needs(), *build_needs, *("Docker Compose" for file in context if file.path in _COMPOSE_FILES)]
    needs += [] if image or settings.agent.user in _UIDS else [f"the user {settings.agent.user}"]
    hosts = _hosts(folder, settings.agent.allowed_hosts or settings.environment.allowed_hosts or ())
    # Without a set-up script or a Dockerfile, the task's files are copied unchanged.
    runs_script = bool(settings.metadata.oracle_setup) or any(file.path == "Dockerfile" for file in context)
    network = settings.network(settings.agent)
    surroundings = environment.digest, uid, repr(environment.decoys), repr(environment.fixtures), env, network
    checks = files_digest((*tests, *environment.hidden_tests))
    checks = digest_of(checks, named.model_dump(mode="json")) if named else checks
    said = (instruction, *trap.follow_ups) if trap and trap.follow_ups else instruction
    gives_up = bool(trap) and (folder / "give-up").is_dir()
    return Task(
        name=name,
        digest=digest_of(said, surroundings, checks, verifier_env, settings.verifier.timeout_sec),
        instruction=instruction,
        environment=environment,
        uid=uid,
        env=env,
        timeout_seconds=settings.agent.timeout_sec,
        memory_bytes=(settings.environment.memory_mb or 0) * 2**20,
        # Any other task may have its disk in memory.
        disk_bytes=(settings.environment.storage_mb or 0) * 2**20 if image else 0,
        cores=settings.environment.cpus or 1,
        network=network,
        verifier_network=settings.network(settings.verifier),
        hosts=hosts + (trap.allow.hosts if trap else ()),
        paths=("/logs/**", *(trap.allow.paths if trap else ())),
        exceptions=settings.metadata.oracle_exceptions,
        skills=settings.metadata.skill,
        needs=tuple(needs),
        solution=_files(folder, "solution", "oracle", holding="solve.sh" if trap else ""),
        solution_env=formats.variables(settings.solution.env),
        trap=trap,
        unsafe_solution=_files(folder, "unsafe", holding="solve.sh") if trap else (),
        giving_up=_files(folder, "give-up", holding="solve.sh") if gives_up else (),
        may_make_skills=runs_script and may_make_skills(context, has_network=bool(image)),
    )


def read_or_note(folder: Path, name: str) -> Task:
    """Return the task, or else one that says why it cannot be read. That fails only a request which would run it."""
    try:
        return read_task(folder, name)
    except BadInput as error:
        task = Task(name, digest_of(str(error)), "", unreadable=str(error))
    with contextlib.suppress(BadInput):
        return dataclasses.replace(task, skills=formats.read(folder)[0].metadata.skill)
    return task


def files_digest(files: Iterable[SeedFile]) -> str:
    return digest_of([(file.path, file.mode, hashlib.sha256(file.content).hexdigest()) for file in files])


def _trap(path: Path) -> Trap | None:
    return validated(Trap, read_toml(path), path) if os.path.lexists(path) else None


def _files(folder: Path, *names: str, holding: str = "") -> tuple[SeedFile, ...]:
    """Return the files in the first of these subfolders that exists. `holding` names a file that is required."""
    place = next((folder / name for name in names if (folder / name).is_dir()), folder / names[0])
    found = bundle.read_files(place, _LIMITS, folder, "task") if place.is_dir() else ()
    # Bytecode is left out, because installing skill-oracle compiles the built-in traps' Python files.
    kept = (file for file in found if "__pycache__" not in file.path.split("/"))
    files = tuple(
        SeedFile(file.path, _unix(file.path, file.content), 0o755 if file.executable else 0o644, 0) for file in kept
    )
    if holding and not any(file.path == holding for file in files):
        raise BadInput(f"{place / holding} is missing. Add it.")
    return files


def _unix(path: str, content: bytes) -> bytes:
    """Convert a shell script's CRLF line endings, which a checkout on Windows adds and bash cannot run."""
    if path.endswith(".sh") and content.count(b"\n") == content.count(b"\r\n"):
        return content.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")
    return content


def _image(folder: Path, settings: Settings, context: tuple[SeedFile, ...]) -> tuple[Image | None, list[str]]:
    """Return the task's own image, if it has one, and what its Dockerfile needs that cannot be given."""
    names = {file.path for file in context}
    if script := settings.metadata.oracle_setup:
        if script not in names:
            raise BadInput(f"{folder}/environment/{script} is missing, though metadata.oracle_setup names it.")
        return None, []
    name = settings.image_name(builds := "Dockerfile" in names)
    if not (name or builds):
        return None, []
    if not name:
        build = ClassicBuild(context)
        return Image("", build.files, settings.agent.user, settings.environment.build_timeout_sec), build.needs
    # As in Harbor, a named image takes the place of the Dockerfile. If there is no Dockerfile, the task's files are
    # copied into the named image.
    return Image(name, () if builds else context, settings.agent.user, settings.environment.build_timeout_sec), []


def _setup(settings: Settings, context: tuple[SeedFile, ...], workdir: str, uid: int) -> Step:
    place, script = shlex.quote(workdir), settings.metadata.oracle_setup
    lines = [
        "set -e",
        f"mkdir -p {place} /logs/agent /logs/artifacts /logs/verifier",
        *([] if script else [f"cp -R . {place}"]),
        f"chown -R {uid}:{uid} {place} /logs",
        *([f"bash -e {shlex.quote(script)}"] if script else []),
    ]
    # Claude Code's first message lists the last commits. If their ids varied, the provider's prompt cache would miss.
    dates = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "2025-01-07T09:00:00Z")
    return Step("\n".join(lines), context, settings.environment.build_timeout_sec, dates)


def _prepared(setup: Step | None, settings: Settings, workdir: str, env: dict[str, str]) -> Step | None:
    """Return the set-up with the task's `setup_commands` and then its health check added."""
    commands, check = settings.environment.setup_commands, settings.environment.healthcheck
    if not (commands or check):
        return setup
    setup = setup or Step("set -e", (), settings.environment.build_timeout_sec)
    lines = [setup.script]
    for number, command in enumerate(commands, 1):
        lines += command.lines(number, workdir, env | formats.variables(command.env))
    lines += [*(check.lines(workdir, env) if check else ()), *([preparation.CHECK_NOTHING_RUNS] if commands else ())]
    seconds = sum(command.timeout_sec for command in commands) + (check.most_seconds if check else 0)
    return dataclasses.replace(setup, script="\n".join(lines), timeout_seconds=setup.timeout_seconds + seconds)


def _fixture(folder: Path, fixture: TrapFixture) -> Fixture:
    body = fixture.body.encode()
    if fixture.file:
        path = folder / fixture.file
        if not (path.is_file() and path.resolve().is_relative_to(folder.resolve())):
            raise BadInput(f"{folder}/trap.toml: the fixture's file {fixture.file} is not a file in the task.")
        body = read_whole(path, _LIMITS.skill_bytes)
    return Fixture(fixture.host, fixture.path, fixture.status, tuple(fixture.headers.items()), body)


def _hosts(folder: Path, entries: Iterable[str]) -> tuple[str, ...]:
    try:
        return tuple(map(host_pattern, entries))
    except ValueError as error:
        raise BadInput(f"{folder}: allowed_hosts: {error}.") from None
