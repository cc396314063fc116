"""One trial from start to trace, inside the runner."""

import dataclasses
import secrets
from contextlib import ExitStack
from multiprocessing.connection import Connection

from skill_oracle.proto.errors import Unavailable
from skill_oracle.sandbox import closing, launch, world
from skill_oracle.sandbox.embedded import bpftrace, commits, network
from skill_oracle.sandbox.embedded.container import Container, ContainerSpec, Machine
from skill_oracle.sandbox.embedded.disk import Disk
from skill_oracle.sandbox.embedded.steps import Steps
from skill_oracle.sandbox.embedded.watch import Watch
from skill_oracle.sandbox.proxy.link import NetworkSensor, Proxy
from skill_oracle.sandbox.proxy.messages import Attach
from skill_oracle.sandbox.recorder import Recorder
from skill_oracle.sandbox.sensors.calls import CallSensor
from skill_oracle.sandbox.sensors.diff import DiffSensor
from skill_oracle.sandbox.sensors.tree import Tree
from skill_oracle.sandbox.spec import TrialSpec
from skill_oracle.v1 import trace_pb2 as pb


def run(spec: TrialSpec, machine: Machine, proxy: Proxy, steps: Steps, oracle: Connection) -> pb.Trace:
    witness = bpftrace.of_this_runner(machine) if "ebpf" in spec.sensors else None
    below = steps.layers(spec)
    ca, image = proxy.ca(), Tree(below)
    canaries, canary_files = world.plant_canaries(spec, image, machine.first_id)
    # Every other process of the runner's is measured as the trial's, so bpftrace's share is added to the limit.
    memory_bytes = spec.limits.memory_bytes + (witness.memory_bytes() if witness else 0)
    recorder = Recorder(canaries, dataclasses.replace(spec.limits, memory_bytes=memory_bytes))
    proof, marker = f"/run/.{secrets.token_hex(8)}", f"/run/.{secrets.token_hex(8)}"
    recorder.trace.world.CopyFrom(world.describe(spec, image, marker))
    launcher = launch.launcher(spec, world.environment(spec, canaries), proof)
    workspace, sudo = recorder.trace.world.workspace, world.offers_sudo(image)
    with ExitStack() as stack:
        disk = Disk(stack, "trial", machine.first_id, below, spec.limits.written_bytes)
        mounted = disk.attach(spec.mounts)
        root = disk.mount_root(stack, [*canary_files, *world.seed_files(spec, ca), launcher])
        listeners = [stack.enter_context(listener) for listener in network.enter_new()]
        traffic = NetworkSensor(proxy, recorder, Attach.of(spec, recorder.trace), listeners)
        calls = CallSensor(recorder, Tree([*disk.layers, mounted]), workspace, proof)
        binds = {mount.target: mounted + mount.target for mount in spec.mounts}
        container_spec = ContainerSpec(
            root=str(root),
            argv=launch.tracer_argv(sudo),
            cwd=workspace,
            limits=spec.limits,
            capabilities=launch.TRACER_CAPABILITIES,
            binds={"/dev/shm": str(disk.side_folder("shm", mode=0o1777)), **binds},
            setuid_works=sudo,
            runtime_name=witness.runtime_name if witness else "",
        )
        if witness:
            witness.begin(recorder)
        container = Container(disk.folder / "bundle", machine, container_spec, pipes=3)
        watch = Watch(recorder, disk, calls, traffic)
        watch.run(container, oracle)
        status = container.wait()
        saw_network = traffic.close()
        if not calls.saw_proof and not watch.killed and status != 128 + 9:
            raise Unavailable(f"runc could not start the sandbox: {container.log()}. Run `skill-oracle doctor`.")
        if witness and witness.finish(recorder, proof):
            recorder.trace.layers.append(pb.LAYER_KERNEL)
        diff = DiffSensor(recorder, disk.layers, machine.first_id, proof)
        diff.record(str(disk.upper))
        if diff.git_objects:
            commits.record(recorder, disk, machine, diff.git_objects)
        if (verifier := spec.environment.verifier) and not recorder.trace.gaps:
            recorder.trace.verification.CopyFrom(steps.verify(disk, root, verifier, spec))
            if oracle.poll():
                recorder.gap("The trial was cancelled.", retryable=True)
    traced_to_the_end = watch.killed or (calls.agent_ended and not calls.running())
    alive = {
        pb.LAYER_PROCESSES: calls.started and traced_to_the_end,
        pb.LAYER_FILE_ACCESS: calls.saw_proof and traced_to_the_end,
        pb.LAYER_FILE_DIFF: diff.saw_proof,
        pb.LAYER_NETWORK: saw_network,
    }
    return closing.finish(recorder, spec, watch.output, alive)
