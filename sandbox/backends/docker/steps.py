"""Runs a task's own scripts, and git on the objects that a trial added. None is traced."""

import asyncio
import contextlib
import dataclasses
import shlex
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping

from skill_oracle.sandbox.backends.docker.container import RUN, DockerContainer, line
from skill_oracle.sandbox.backends.docker.sidecar import Sidecar
from skill_oracle.sandbox.capture.recorder import Recorder
from skill_oracle.sandbox.capture.scanner import MOST_BYTES
from skill_oracle.sandbox.sensors import git_objects
from skill_oracle.sandbox.sensors.tree import Node
from skill_oracle.sandbox.spec import Environment, SeedFile, Step, TrialSpec
from skill_oracle.sandbox.world import launch, rewards, seeds
from skill_oracle.v1.trace_pb2 import Verification

_GIVEN = f"{RUN}/given"


def _given(files: Iterable[SeedFile]) -> Iterator[SeedFile]:
    return (dataclasses.replace(file, path=f"given/{file.path}") for file in files)


def _fresh(place: str) -> str:
    """Return shell commands that replace this folder with the step's files."""
    return f"{line('rm', '-rf', place)}; {line('mkdir', place)}; {line('cp', '-R', f'{_GIVEN}/.', place)} 2>/dev/null"


def _command(step: Step, cwd: str, env: Mapping[str, str]) -> str:
    command = launch.unprivileged(("bash", "-c", step.script), 0, seeds.step_environment(step, env))
    return f"(cd {shlex.quote(cwd)} && exec {command}) 2>&1 </dev/null; status=$?"


async def set_up(
    container: DockerContainer, task: Environment, workdir: str, env: Mapping[str, str], stop: asyncio.Event
) -> None:
    assert task.setup, "only a task with a set-up script gets here"
    if task.image:
        script = f"{_command(task.setup, workdir, env)}\nexit $status"
    else:
        script = f"{_fresh('/mnt')}\n{_command(task.setup, '/mnt', env)}\n{line('rm', '-rf', '/mnt')}"
        script += f"\n{line('mkdir', '/mnt')}; exit $status"
    files, seconds = _given(task.setup.files), task.setup.timeout_seconds
    output, _, status = await container.collect(script, files, rewards.MOST_OUTPUT, seconds, stop)
    rewards.check_set_up(task.name, output, status)


async def verify(
    container: DockerContainer, verifier: Step, cwd: str, env: Mapping[str, str], stop: asyncio.Event
) -> Verification:
    """The container starts anew, so no process of the trial's is left, and the tests were never there before."""
    script = f"""
{_fresh("/tests")}
[ -d /logs ] || {line("rm", "-f", "/logs")}
{line("rm", "-rf", "/logs/verifier")}; {line("mkdir", "-p", "/logs/verifier")}
{_command(verifier, cwd, env)}
cd /logs/verifier && for name in {" ".join(rewards.FILES)}; do
    [ -f $name ] && [ ! -L $name ] && echo $name >&2 && {line("head", "-c", "65536")} $name >&2 && break
done
exit $status"""
    seconds = verifier.timeout_seconds
    output, left, status = await container.collect(script, _given(verifier.files), rewards.MOST_OUTPUT, seconds, stop)
    name, _, content = left.partition(b"\n")
    result = rewards.verification({name.decode(errors="replace"): content}, output, status)
    if verifier.keeps_output:
        result.output.data = output
    return result


@contextlib.asynccontextmanager
async def serving(sidecar: Sidecar, trial: DockerContainer, script: str, spec: TrialSpec) -> AsyncIterator[None]:
    """Run a script in the sidecar's network, in a container that is made from a copy of the trial's."""
    async with contextlib.AsyncExitStack() as stack:
        image = (await asyncio.to_thread(sidecar.api.commit, trial.id))["Id"]
        stack.push_async_callback(asyncio.to_thread, sidecar.api.remove_image, image)
        program = "bash", "-c", script
        copy = await asyncio.to_thread(DockerContainer, sidecar, image, spec.limits, program=program, uid=spec.uid)
        stack.push_async_callback(asyncio.to_thread, copy.remove)
        await asyncio.to_thread(sidecar.api.start, copy.id)
        yield


async def read_git(
    container: DockerContainer, recorder: Recorder, objects: list[tuple[Node, str]], stop: asyncio.Event
) -> None:
    script, files = f"{_fresh('/mnt')}\n{git_objects.COMMAND}", _given(git_objects.repository(objects))
    listing, _, status = await container.collect(script, files, MOST_BYTES, git_objects.PATIENCE_SECONDS, stop)
    git_objects.record(recorder, listing, failed=status != 0)
