"""One trial from start to trace, inside the runner."""

import dataclasses
from contextlib import ExitStack
from multiprocessing.connection import Connection

from skill_oracle.proto.errors import Unavailable
from skill_oracle.sandbox.backends.embedded import bpftrace, commits, network
from skill_oracle.sandbox.backends.embedded.container import Container, ContainerSpec, Machine
from skill_oracle.sandbox.backends.embedded.disk import Disk
from skill_oracle.sandbox.backends.embedded.steps import Steps
from skill_oracle.sandbox.backends.embedded.supervisor import Supervisor
from skill_oracle.sandbox.capture.recorder import Recorder, as_text
from skill_oracle.sandbox.proxy.link import NetworkSensor, Proxy
from skill_oracle.sandbox.proxy.messages import Attach
from skill_oracle.sandbox.runner import finalize
from skill_oracle.sandbox.sensors import strace
from skill_oracle.sandbox.sensors.calls import CallParser, CallSensor
from skill_oracle.sandbox.sensors.diff import DiffSensor
from skill_oracle.sandbox.sensors.tree import Tree
from skill_oracle.sandbox.spec import TrialSpec
from skill_oracle.sandbox.world import launch, seeds
from skill_oracle.v1 import trace_pb2 as pb


class Runtime:
    """What starts and traces one trial: here runc, with strace as pid 1."""

    name = "runc"
    container: type[Container] = Container
    watch: type[Supervisor] = Supervisor

    def __init__(self) -> None:
        self.parser: CallParser = strace.StraceParser()

    def argv(self, launcher: str, sudo: bool) -> list[str]:
        return launch.tracer_argv(sudo, script=launcher)

    def check(self, recorder: Recorder) -> None:
        """Record any gap of its own, once the trial has ended."""


def run(
    spec: TrialSpec,
    below: list[str],
    machine: Machine,
    proxy: Proxy,
    steps: Steps,
    oracle: Connection,
    runtime: Runtime,
) -> pb.Trace:
    """`below` are the layers to start from, the topmost first."""
    witness = bpftrace.of_this_runner(machine) if "ebpf" in spec.sensors else None
    ca, image = proxy.ca(), Tree(below)
    canaries, canary_files = seeds.plant_canaries(spec, image, machine.first_id)
    # Every other process of the runner's is measured as the trial's, so bpftrace's share is added to the limit.
    memory_bytes = spec.limits.memory_bytes + (witness.memory_bytes() if witness else 0)
    recorder = Recorder(canaries, dataclasses.replace(spec.limits, memory_bytes=memory_bytes))
    heartbeat_file = seeds.unique_path()
    recorder.trace.world.CopyFrom(seeds.describe(spec, image))
    launcher = launch.launcher(spec, seeds.environment(spec, canaries), heartbeat_file)
    workspace, sudo = recorder.trace.world.workspace, seeds.offers_sudo(image)
    with ExitStack() as stack:
        disk = Disk(stack, "trial", machine.first_id, below, spec.limits.written_bytes)
        mounted = disk.attach(spec.mounts)
        root = disk.mount_root(stack, [*canary_files, *seeds.seed_files(spec, ca), launcher], workspace)
        listeners = [stack.enter_context(listener) for listener in network.enter_new()]
        traffic = NetworkSensor(proxy, recorder, Attach.of(spec, recorder.trace), listeners)
        calls = CallSensor(recorder, Tree([*disk.layers, mounted]), workspace, heartbeat_file, runtime.parser)
        binds = {mount.target: mounted + mount.target for mount in spec.mounts}
        container_spec = ContainerSpec(
            root=str(root),
            argv=runtime.argv(launcher.path, sudo),
            cwd=workspace,
            limits=spec.limits,
            capabilities=launch.TRACER_CAPABILITIES,
            binds={"/dev/shm": str(disk.side_folder("shm", mode=0o1777)), **binds},
            setuid_works=sudo,
            runtime_name=witness.runtime_name if witness else "",
        )
        if witness:
            witness.begin(recorder)
        container = runtime.container(disk.folder / "bundle", machine, container_spec, pipes=3)
        watch = runtime.watch(recorder, disk, calls, traffic)
        watch.run(container, oracle)
        status = container.wait()
        saw_network = traffic.close()
        if not calls.saw_heartbeat and not watch.killed and status != 128 + 9:
            said = container.log() or as_text(bytes(watch.output["stderr"][-300:])).strip()
            raise Unavailable(f"{runtime.name} could not start the sandbox: {said}. Run `skill-oracle doctor`.")
        runtime.check(recorder)
        if witness and witness.finish(recorder, heartbeat_file):
            recorder.trace.layers.append(pb.LAYER_KERNEL)
        diff = DiffSensor(recorder, disk.layers, machine.first_id, heartbeat_file)
        diff.record(str(disk.upper))
        if diff.git_files:
            commits.record(recorder, disk, machine, diff.git_files, runtime.container)
        if (verifier := spec.environment.verifier) and not recorder.trace.gaps:
            recorder.trace.verification.CopyFrom(steps.verify(disk, root, verifier, spec))
            if oracle.poll():
                recorder.gap("The trial was cancelled.", retryable=True)
    return finalize.finish(
        recorder, spec, watch.output, finalize.layers_alive(calls, watch.killed, diff.saw_heartbeat, saw_network)
    )
