"""One trial from start to trace, on any backend. This runs inside a runner process."""

import dataclasses
import functools
from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from typing import Protocol

from skill_oracle.sandbox.backends import verification
from skill_oracle.sandbox.backends.verification import VerifierNetwork
from skill_oracle.sandbox.capture.recorder import Recorder
from skill_oracle.sandbox.capture.spool import Spool
from skill_oracle.sandbox.runner import crowding, finalize
from skill_oracle.sandbox.sensors import outcomes, uncommitted
from skill_oracle.sandbox.sensors.calls import CallSensor
from skill_oracle.sandbox.sensors.tree import Node, Tree
from skill_oracle.sandbox.spec import SeedFile, Step, TrialSpec
from skill_oracle.sandbox.world import launch, seeds
from skill_oracle.v1 import trace_pb2 as pb

# Each new git object file, with its name inside the repository's `objects` folder.
GitFiles = list[tuple[Node, str]]


@dataclass(frozen=True)
class TrialSetup:
    """What is prepared for a trial in the same way on every backend."""

    recorder: Recorder
    canaries: list[pb.Canary]
    # The launcher writes this file first. A file sensor that does not see it was not working.
    heartbeat_file: str
    workspace: str
    offers_sudo: bool


@dataclass(frozen=True)
class TrialEnding:
    """What a backend reports of a trial that has ended."""

    output: Mapping[str, bytearray]
    killed: bool
    # Whether the diff saw the heartbeat file, and whether the proxy saw its probes.
    saw_diff: bool
    saw_network: bool


class TrialSandbox(Protocol):
    """A backend's part of one trial. `run_trial` calls the methods in the order in which they stand here."""

    spec: TrialSpec
    # The files that the trial starts from, and the id under which that tree shows the sandbox's root user.
    image: Tree
    first_id: int
    # The certificate of the proxy's CA.
    ca: bytes
    # The memory of any sensor that is measured together with the trial. It is added to the trial's limit.
    sensor_memory_bytes: int

    async def lay_files(self, setup: TrialSetup, files: list[SeedFile], stack: ExitStack) -> None:
        """Make the trial's file system, with these files and the launcher. `stack` closes after the verifier."""

    async def start_sensors(self, setup: TrialSetup, stack: ExitStack) -> CallSensor:
        """Connect the trial's network to the proxy, and return the sensor that will read its system calls."""

    def handling_failures(self, setup: TrialSetup, calls: CallSensor) -> AbstractContextManager[None]:
        """Surround the steps from `supervise` to `verify`. A backend may turn a failure of theirs into a gap."""

    async def supervise(self, setup: TrialSetup, calls: CallSensor) -> None:
        """Run the agent until its last process has ended or is killed. Raises Unavailable if it never started."""

    async def record_diff(self, setup: TrialSetup, stack: ExitStack) -> GitFiles:
        """Record the changed files, and return the new git objects, which stay readable until `stack` closes."""

    async def record_git_objects(self, setup: TrialSetup, files: GitFiles) -> None:
        """Record what these objects hold, by running git in a separate container."""

    async def verify(self, setup: TrialSetup, verifier: Step, online: VerifierNetwork | None = None) -> pb.Verification:
        """Run the task's verifier, or the step that runs the project's tests, on the files that the trial left."""

    def is_cancelled(self) -> bool:
        """Say whether the oracle has asked to stop the trial, or has itself ended."""

    def end(self, setup: TrialSetup) -> TrialEnding:
        """Make any last corrections to the events, and report how the trial ended."""


async def run_trial(sandbox: TrialSandbox, spool: Spool | None) -> pb.Trace:
    """Run one trial and return its trace. Raises Unavailable if it could not start.

    This function must await nothing but the sandbox's methods, because the embedded runner has no event loop.
    """
    spec, image = sandbox.spec, sandbox.image
    canaries, canary_files = seeds.plant_canaries(spec, image, sandbox.first_id)
    memory_bytes = spec.limits.memory_bytes + sandbox.sensor_memory_bytes
    recorder = Recorder(canaries, dataclasses.replace(spec.limits, memory_bytes=memory_bytes), spool)
    recorder.trace.world.CopyFrom(seeds.describe(spec, image))
    recorder.spool_part(recorder.trace)
    workspace = recorder.trace.world.workspace
    setup = TrialSetup(recorder, canaries, seeds.unique_path(), workspace, seeds.offers_sudo(image))

    with ExitStack() as stack:
        await sandbox.lay_files(setup, [*canary_files, *seeds.seed_files(spec, sandbox.ca)], stack)
        calls = await sandbox.start_sensors(setup, stack)
        with sandbox.handling_failures(setup, calls):
            kills = crowding.memory_kills()
            await sandbox.supervise(setup, calls)
            crowding.note_memory_kills(recorder, crowding.memory_kills() - kills)
            with ExitStack() as changed_files:
                if git_files := await sandbox.record_diff(setup, changed_files):
                    await sandbox.record_git_objects(setup, git_files)
            recorder.flush()
            uncommitted.mark(recorder.trace, image)
            if (verifier := spec.environment.verifier) and not recorder.trace.gaps:
                await verification.verify(spec, verifier, recorder, functools.partial(sandbox.verify, setup))
            # This step rewrites the workspace and runs the trial's code, so it must follow the verifier.
            tests = None if recorder.trace.gaps else outcomes.plan(recorder.trace, spec, image, launch.tool("python3"))
            if tests:
                outcomes.record(recorder, spec, (await sandbox.verify(setup, tests)).output.data)
            if (verifier or tests) and sandbox.is_cancelled():
                recorder.gap("The trial was cancelled.", retryable=True)

    ending = sandbox.end(setup)
    alive = finalize.layers_alive(calls, ending.killed, ending.saw_diff, ending.saw_network)
    return finalize.finish(recorder, spec, ending.output, alive)
