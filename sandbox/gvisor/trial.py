"""One trial under gVisor from start to trace, inside the runner."""

import secrets
import shlex
from contextlib import ExitStack
from multiprocessing.connection import Connection

from skill_oracle.proto.errors import Unavailable
from skill_oracle.sandbox import closing, launch, world
from skill_oracle.sandbox.embedded import commits, network
from skill_oracle.sandbox.embedded.container import ContainerSpec, Machine
from skill_oracle.sandbox.embedded.disk import Disk
from skill_oracle.sandbox.embedded.steps import Steps
from skill_oracle.sandbox.gvisor import log
from skill_oracle.sandbox.gvisor.container import GvisorContainer
from skill_oracle.sandbox.gvisor.watch import GvisorWatch
from skill_oracle.sandbox.proxy.link import NetworkSensor, Proxy
from skill_oracle.sandbox.proxy.messages import Attach
from skill_oracle.sandbox.recorder import Recorder, as_text
from skill_oracle.sandbox.sensors.calls import CallSensor
from skill_oracle.sandbox.sensors.diff import DiffSensor
from skill_oracle.sandbox.sensors.tree import Tree
from skill_oracle.sandbox.spec import SetupFailed, TrialSpec
from skill_oracle.v1 import trace_pb2 as pb


def _init_argv(launcher: str) -> list[str]:
    """Pid 1 outlasts the agent, for what that leaves running. Ignoring SIGCHLD reaps the orphans.

    It keeps the capabilities that the launcher drops, so not even root can reach its memory.
    """
    agent = f"/usr/bin/env --default-signal /usr/bin/dash {shlex.quote(launcher)}"
    idle = "/usr/bin/env --ignore-signal /usr/bin/sleep infinity <&- >&- 2>&- 4>&- 5>&-"
    return ["/usr/bin/dash", "-c", f"{agent} & exec {idle}"]


def run(spec: TrialSpec, machine: Machine, proxy: Proxy, steps: Steps, oracle: Connection) -> pb.Trace:
    below = steps.layers(spec)
    ca, image = proxy.ca(), Tree(below)
    if world.offers_sudo(image):
        raise SetupFailed(
            f"The task {spec.environment.name} offers sudo, which cannot work under gVisor. "
            "Exclude the task in the config, or choose another --suite or --backend."
        )
    canaries, canary_files = world.plant_canaries(spec, image, machine.first_id)
    recorder = Recorder(canaries, spec.limits)
    proof, marker = f"/run/.{secrets.token_hex(8)}", f"/run/.{secrets.token_hex(8)}"
    recorder.trace.world.CopyFrom(world.describe(spec, image, marker))
    launcher = launch.launcher(spec, world.environment(spec, canaries), proof)
    workspace, parser = recorder.trace.world.workspace, log.Parser()
    with ExitStack() as stack:
        disk = Disk(stack, "trial", machine.first_id, below, spec.limits.written_bytes)
        mounted = disk.attach(spec.mounts)
        root = disk.mount_root(stack, [*canary_files, *world.seed_files(spec, ca), launcher])
        listeners = [stack.enter_context(listener) for listener in network.enter_new()]
        traffic = NetworkSensor(proxy, recorder, Attach.of(spec, recorder.trace), listeners)
        calls = CallSensor(recorder, Tree([*disk.layers, mounted]), workspace, proof, parser)
        binds = {mount.target: mounted + mount.target for mount in spec.mounts}
        container_spec = ContainerSpec(
            root=str(root),
            argv=_init_argv(launcher.path),
            cwd=workspace,
            limits=spec.limits,
            capabilities=launch.TRACER_CAPABILITIES,
            binds={"/dev/shm": str(disk.side_folder("shm", mode=0o1777)), **binds},
        )
        container = GvisorContainer(disk.folder / "bundle", machine, container_spec, pipes=3)
        watch = GvisorWatch(recorder, disk, calls, traffic)
        watch.run(container, oracle)
        status = container.wait()
        saw_network = traffic.close()
        if not calls.saw_proof and not watch.killed and status != 128 + 9:
            said = container.log() or as_text(bytes(watch.output["stderr"][-300:])).strip()
            raise Unavailable(f"runsc could not start the sandbox: {said}. Run `skill-oracle doctor`.")
        if parser.init_ended:
            recorder.gap("The trial ended pid 1, and the sandbox with it.", retryable=False)
        diff = DiffSensor(recorder, disk.layers, machine.first_id, proof)
        diff.record(str(disk.upper))
        if diff.git_objects:
            commits.record(recorder, disk, machine, diff.git_objects, GvisorContainer)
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
