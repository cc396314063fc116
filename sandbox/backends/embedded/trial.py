"""How the embedded backend carries out each step of `run_trial`."""

from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from multiprocessing.connection import Connection
from typing import cast

from skill_oracle.proto.errors import Unavailable
from skill_oracle.sandbox.backends.embedded import bpftrace, commits, network
from skill_oracle.sandbox.backends.embedded.container import Container, ContainerSpec, Machine
from skill_oracle.sandbox.backends.embedded.disk import Disk
from skill_oracle.sandbox.backends.embedded.steps import Steps
from skill_oracle.sandbox.backends.embedded.supervisor import Supervisor
from skill_oracle.sandbox.backends.trial import GitFiles, TrialEnding, TrialSetup, run_trial
from skill_oracle.sandbox.backends.verification import VerifierNetwork
from skill_oracle.sandbox.capture.recorder import Recorder, as_text
from skill_oracle.sandbox.capture.spool import Spool
from skill_oracle.sandbox.proxy.link import NetworkSensor, Proxy
from skill_oracle.sandbox.proxy.messages import Attach
from skill_oracle.sandbox.sensors import strace
from skill_oracle.sandbox.sensors.calls import CallParser, CallSensor
from skill_oracle.sandbox.sensors.diff import DiffSensor
from skill_oracle.sandbox.sensors.tree import Tree
from skill_oracle.sandbox.spec import SeedFile, Step, TrialSpec
from skill_oracle.sandbox.world import launch, seeds
from skill_oracle.v1 import trace_pb2 as pb


class Runtime:
    """The programs that start and trace one trial: runc, with strace as pid 1. gVisor has a subclass."""

    name = "runc"
    container: type[Container] = Container
    supervisor: type[Supervisor] = Supervisor

    def __init__(self) -> None:
        self.parser: CallParser = strace.StraceParser()

    def argv(self, launcher: str, sudo: bool) -> list[str]:
        return launch.tracer_argv(sudo, script=launcher)

    def check(self, recorder: Recorder) -> None:
        """Record any gap that is particular to this runtime, once the trial has ended."""


class EmbeddedSandbox:
    """The `TrialSandbox` of the embedded and gVisor backends. Its methods block, and none of them ever suspends."""

    def __init__(
        self,
        spec: TrialSpec,
        below: list[str],
        machine: Machine,
        proxy: Proxy,
        steps: Steps,
        oracle: Connection,
        runtime: Runtime,
    ) -> None:
        """`below` are the layers to start from, the topmost first."""
        self._below, self._machine, self._proxy = below, machine, proxy
        self._steps, self._oracle, self._runtime = steps, oracle, runtime
        self._ebpf = bpftrace.of_this_runner(machine) if "ebpf" in spec.sensors else None
        self.spec, self.ca, self.image, self.first_id = spec, proxy.ca(), Tree(below), machine.first_id
        # Every other process in the runner's pid namespace is measured as the trial's, and that includes bpftrace.
        self.sensor_memory_bytes = self._ebpf.memory_bytes() if self._ebpf else 0

    def run(self, spool: Spool | None) -> pb.Trace:
        """Run the trial without an event loop, since a namespace that the runner enters applies to one thread only."""
        with closing(run_trial(self, spool)) as coroutine:
            try:
                coroutine.send(None)
            except StopIteration as finished:
                return cast(pb.Trace, finished.value)
        raise RuntimeError("A step of an embedded trial suspended, but this runner has no event loop to resume it.")

    async def lay_files(self, setup: TrialSetup, files: list[SeedFile], stack: ExitStack) -> None:
        spec = self.spec
        self._launcher = launch.launcher(spec, seeds.environment(spec, setup.canaries), setup.heartbeat_file)
        self._disk = Disk(stack, "trial", self.first_id, self._below, spec.limits.written_bytes)
        self._mounted = self._disk.attach(spec.mounts)
        self._root = self._disk.mount_root(stack, [*files, self._launcher], setup.workspace)

    async def start_sensors(self, setup: TrialSetup, stack: ExitStack) -> CallSensor:
        recorder = setup.recorder
        listeners = [stack.enter_context(listener) for listener in network.enter_new()]
        self._traffic = NetworkSensor(self._proxy, recorder, Attach.of(self.spec, recorder.trace), listeners)
        tree = Tree([*self._disk.layers, self._mounted])
        return CallSensor(recorder, tree, setup.workspace, setup.heartbeat_file, self._runtime.parser)

    def handling_failures(self, setup: TrialSetup, calls: CallSensor) -> AbstractContextManager[None]:
        """An exception ends the runner, which reports it to the oracle."""
        return nullcontext()

    async def supervise(self, setup: TrialSetup, calls: CallSensor) -> None:
        recorder, runtime, container_spec = setup.recorder, self._runtime, self._container_spec(setup)
        if self._ebpf:
            self._ebpf.begin(recorder)
        container = runtime.container(self._disk.folder / "bundle", self._machine, container_spec, pipes=3)
        self._supervisor = supervisor = runtime.supervisor(recorder, self._disk, calls, self._traffic)
        supervisor.run(container, self._oracle)
        status = container.wait()
        self._saw_network = self._traffic.close()
        if not calls.saw_heartbeat and not supervisor.killed and status != 128 + 9:
            said = container.log() or as_text(bytes(supervisor.output["stderr"][-300:])).strip()
            raise Unavailable(f"{runtime.name} could not start the sandbox: {said}. Run `skill-oracle doctor`.")
        runtime.check(recorder)
        if self._ebpf and self._ebpf.finish(recorder, setup.heartbeat_file):
            recorder.trace.layers.append(pb.LAYER_KERNEL)

    async def record_diff(self, setup: TrialSetup, stack: ExitStack) -> GitFiles:
        self._diff = DiffSensor(setup.recorder, self._disk.layers, self.first_id, setup.heartbeat_file)
        self._diff.record(str(self._disk.upper))
        return self._diff.git_files

    async def record_git_objects(self, setup: TrialSetup, files: GitFiles) -> None:
        commits.record(setup.recorder, self._disk, self._machine, files, self._runtime.container)

    async def verify(self, setup: TrialSetup, verifier: Step, online: VerifierNetwork | None = None) -> pb.Verification:
        if not online:
            return self._steps.verify(self._disk, self._root, verifier, self.spec)
        with ExitStack() as stack:
            listeners = [stack.enter_context(listener) for listener in network.enter_new()]
            traffic = NetworkSensor(self._proxy, online.recorder, online.attach, listeners)
            with self._steps.serving(self._disk, online.services, self.spec) if online.services else nullcontext():
                result = self._steps.verify(self._disk, self._root, verifier, self.spec, traffic)
            self._saw_network &= traffic.close()
        return result

    def is_cancelled(self) -> bool:
        return self._oracle.poll()

    def end(self, setup: TrialSetup) -> TrialEnding:
        supervisor = self._supervisor
        return TrialEnding(supervisor.output, supervisor.killed, self._diff.saw_heartbeat, self._saw_network)

    def _container_spec(self, setup: TrialSetup) -> ContainerSpec:
        binds = {mount.target: self._mounted + mount.target for mount in self.spec.mounts}
        return ContainerSpec(
            root=str(self._root),
            argv=self._runtime.argv(self._launcher.path, setup.offers_sudo),
            cwd=setup.workspace,
            limits=self.spec.limits,
            capabilities=launch.TRACER_CAPABILITIES,
            binds={"/dev/shm": str(self._disk.side_folder("shm", mode=0o1777)), **binds},
            setuid_works=setup.offers_sudo,
            runtime_name=self._ebpf.runtime_name if self._ebpf else "",
        )
