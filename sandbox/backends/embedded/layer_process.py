"""The program that layers.py starts. From stdin, `build` reads a LayerBuild and `unpack FOLDER` reads an archive."""

import os
import pickle
import shutil
import sys
import tarfile
from contextlib import ExitStack
from pathlib import Path

from skill_oracle.sandbox.backends.embedded import disk, network
from skill_oracle.sandbox.backends.embedded.container import Container, ContainerSpec, Machine
from skill_oracle.sandbox.spec import LayerBuild, Mount
from skill_oracle.sandbox.world import host, launch, linux, namespaces
from skill_oracle.sandbox.world.image import build


def _build(request: LayerBuild) -> int:
    machine, image = Machine(host.first_id(), has_cgroups=False), build.root()
    namespaces.become_root()
    linux.die_with_parent()
    if init := namespaces.fork_init():
        return os.waitstatus_to_exitcode(os.waitpid(init, 0)[1])
    inputs = os.open(request.inputs, os.O_PATH)
    disk.attach_image(image)
    network.enter_closed()
    with ExitStack() as stack:
        files = disk.Disk(stack, "build", machine.first_id, [str(disk.IMAGE)], request.limits.written_bytes)
        mounted = files.attach([Mount(f"/proc/self/fd/{inputs}", "/mnt")])
        spec = ContainerSpec(
            root=str(files.mount_root(stack, ())),
            argv=["/usr/bin/dash", "-c", '"$@" >&3 2>&3 3>&-; exit', "sh", *request.argv],
            cwd="/",
            limits=request.limits,
            capabilities=launch.AGENT_CAPABILITIES,
            binds={"/mnt": f"{mounted}/mnt"},
            setuid_works=True,
        )
        container = Container(files.folder / "bundle", machine, spec, pipes=1)
        with open(container.pipes[0], "rb", closefd=False) as printed:
            shutil.copyfileobj(printed, sys.stdout.buffer)
        if status := container.wait():
            sys.stderr.write(container.log())
        return status


def _unpack(root: Path) -> int:
    first_id, draft = host.first_id(), root.with_suffix(".new")
    namespaces.become_root()
    if draft.exists():
        shutil.rmtree(draft)
    draft.mkdir()
    os.chown(draft, first_id, first_id)
    parent = os.open(root.parent, os.O_PATH)
    with tarfile.open(fileobj=sys.stdin.buffer, mode="r:") as archive:
        members = [member for member in archive if not member.isdev()]
        for member in members:
            member.uid = first_id + member.uid % host.IDS
            member.gid = first_id + member.gid % host.IDS
        archive.extraction_filter = lambda member, _: member
        # Packages need their absolute links. With the folder as the root, no link leads out of it.
        os.chroot(draft)
        os.chdir("/")
        archive.extractall("/", members, numeric_owner=True)
    os.rename(draft.name, root.name, src_dir_fd=parent, dst_dir_fd=parent)
    return 0


def main(job: str, folder: str = "") -> int:
    os.umask(0o022)
    if job == "unpack":
        return _unpack(Path(folder))
    return _build(pickle.load(sys.stdin.buffer))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
