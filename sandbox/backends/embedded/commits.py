"""Reads the git objects that a trial added, with the image's git in a container of its own."""

from collections.abc import Sequence
from contextlib import ExitStack

from skill_oracle.sandbox.backends.embedded.container import Container, ContainerSpec, Machine
from skill_oracle.sandbox.backends.embedded.disk import Disk
from skill_oracle.sandbox.capture.recorder import Recorder
from skill_oracle.sandbox.capture.scanner import MOST_BYTES
from skill_oracle.sandbox.sensors import git_objects
from skill_oracle.sandbox.sensors.tree import Node


def record(
    recorder: Recorder, disk: Disk, machine: Machine, objects: Sequence[tuple[Node, str]], runtime: type[Container]
) -> None:
    # The repository is kept outside the trial's own tmpfs, which may be full.
    repository = disk.folder / "repository"
    for file in git_objects.repository(objects):
        (repository / file.path).parent.mkdir(parents=True, exist_ok=True)
        (repository / file.path).write_bytes(file.content)
    with ExitStack() as stack:
        argv = ["/usr/bin/dash", "-c", f"{git_objects.COMMAND} >&3"]
        spec = ContainerSpec(str(disk.clean_root(stack)), argv, "/", recorder.limits, binds={"/mnt": str(repository)})
        container = runtime(disk.folder / "reader", machine, spec, pipes=1)
        listing, _ = container.collect(MOST_BYTES, git_objects.PATIENCE_SECONDS)
        git_objects.record(recorder, listing, failed=bool(container.wait()))
