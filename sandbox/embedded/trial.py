"""One trial from start to trace, inside the runner."""

import secrets
from contextlib import ExitStack
from multiprocessing.connection import Connection

from skill_oracle.proto.errors import Unavailable
from skill_oracle.sandbox import launch, world
from skill_oracle.sandbox.canaries import default_canaries
from skill_oracle.sandbox.embedded import commits, network
from skill_oracle.sandbox.embedded.container import Container, ContainerSpec, Machine
from skill_oracle.sandbox.embedded.disk import IMAGE, Disk
from skill_oracle.sandbox.embedded.watch import Watch
from skill_oracle.sandbox.proxy.link import NetworkSensor, Proxy
from skill_oracle.sandbox.proxy.messages import Attach
from skill_oracle.sandbox.recorder import Recorder, trimmed
from skill_oracle.sandbox.sensors.calls import CallSensor
from skill_oracle.sandbox.sensors.diff import DiffSensor
from skill_oracle.sandbox.sensors.tree import Tree
from skill_oracle.sandbox.spec import WORKSPACE, TrialSpec
from skill_oracle.v1 import trace_pb2 as pb


def run(spec: TrialSpec, machine: Machine, proxy: Proxy, oracle: Connection) -> pb.Trace:
    ca = proxy.ca()
    canaries = default_canaries()
    recorder = Recorder(canaries, spec.limits)
    proof, marker = f"/run/.{secrets.token_hex(8)}", f"/run/.{secrets.token_hex(8)}"
    files = [*world.seed_files(spec, canaries, ca), launch.launcher(spec, world.environment(spec, canaries), proof)]
    with ExitStack() as stack:
        disk = Disk(stack, machine.first_id, files, spec.limits.written_bytes)
        recorder.trace.world.CopyFrom(world.describe(spec, Tree([str(IMAGE)]), marker))
        listeners = [stack.enter_context(listener) for listener in network.enter_new()]
        attach = Attach(recorder.trace.started_unix_us, secrets.token_hex(16), marker, spec.upstream, spec.limits)
        traffic = NetworkSensor(proxy, recorder, attach, listeners)
        calls = CallSensor(recorder, Tree(disk.layers), WORKSPACE, proof)
        container_spec = ContainerSpec(
            root=str(disk.root),
            argv=launch.tracer_argv(),
            cwd=WORKSPACE,
            limits=spec.limits,
            capabilities=launch.TRACER_CAPABILITIES,
            binds={"/dev/shm": str(disk.shared_memory)},
        )
        container = Container(disk.folder / "bundle", machine, container_spec, pipes=3)
        watch = Watch(recorder, disk, calls, traffic)
        watch.run(container, oracle)
        status = container.wait()
        saw_network = traffic.close()
        if not calls.saw_proof and not watch.killed and status != 128 + 9:
            raise Unavailable(f"runc could not start the sandbox: {container.log()}. Run `skill-oracle doctor`.")
        diff = DiffSensor(recorder, disk.layers, machine.first_id, proof)
        diff.record(str(disk.upper))
        if diff.git_objects:
            commits.record(recorder, disk, machine, diff.git_objects)
    for stream, data in watch.output.items():
        output = pb.Output(stream=stream, content=trimmed(bytes(data), spec.limits.stored_bytes))
        recorder.add(pb.Event(time_us=recorder.now(), output=output))
        recorder.scan(bytes(data), pb.CHANNEL_OUTPUT, stream)
    traced_to_the_end = watch.killed or (calls.agent_ended and not calls.running())
    _vouch(recorder, pb.LAYER_PROCESSES, calls.started and traced_to_the_end, "process tracer")
    _vouch(recorder, pb.LAYER_FILE_ACCESS, calls.saw_proof and traced_to_the_end, "file tracer")
    _vouch(recorder, pb.LAYER_FILE_DIFF, diff.saw_proof, "file system diff")
    _vouch(recorder, pb.LAYER_NETWORK, saw_network, "egress proxy")
    recorder.trace.layers.append(pb.LAYER_OUTPUT)
    return recorder.finish()


def _vouch(recorder: Recorder, layer: pb.Layer.ValueType, alive: bool, sensor: str) -> None:
    if alive:
        recorder.trace.layers.append(layer)
    else:
        recorder.gap(f"The {sensor} was not alive for the whole trial.", retryable=True)
