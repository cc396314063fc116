"""A container's file system: layers that it starts from, and a capped tmpfs for what it writes."""

import os
import stat
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path, PurePosixPath

from skill_oracle.sandbox.backends.embedded import copy_up
from skill_oracle.sandbox.sensors.tree import Node, Tree
from skill_oracle.sandbox.spec import Mount, SeedFile
from skill_oracle.sandbox.world import linux

# The runner mounts a tmpfs over this folder in its own mount namespace. Every machine has the folder, anyone may
# enter it, and nothing that the runner needs is in it.
SCRATCH = Path("/dev/shm")
IMAGE = SCRATCH / "image"
_MOST_FILES = 200_000


def attach_image(image: Path) -> None:
    descriptor = os.open(image, os.O_PATH)
    linux.mount("tmpfs", str(SCRATCH), "tmpfs", options="mode=755")
    IMAGE.mkdir()
    linux.mount(f"/proc/self/fd/{descriptor}", str(IMAGE), flags=linux.MS_BIND)
    os.close(descriptor)


class Disk:
    """A container's mounts, which last until `stack` is closed. `below` are its lower layers, the topmost first."""

    def __init__(self, stack: ExitStack, name: str, first_id: int, below: Sequence[str], size: int) -> None:
        self._stack, self._first_id, self._below, self._size = stack, first_id, Tree(below), size
        self.folder = _tmpfs(stack, SCRATCH / name, "")
        self._written = _tmpfs(stack, self.folder / "written", f",size={size},nr_inodes={_MOST_FILES}")
        self._seed, self.upper = self._make(self.folder / "seed", 0o755, 0), self._written / "upper"
        self.layers = [str(self._seed), *below]

    def mount_root(self, stack: ExitStack, files: Iterable[SeedFile], workspace: str = "") -> Path:
        """Mount the root with `files` in it. Given a `workspace`, hard links to its files and git objects will work."""
        for file in files:
            self._plant(file, self._seed, self._below)
        self._make(self.upper, 0o755, 0)
        if workspace:
            # A dependency layer is named by a descriptor. Neither it nor the image holds a repository of the task's.
            of_task = [layer for layer in self.layers[:-1] if layer.startswith(str(SCRATCH))]
            copies = copy_up.choose(tree := Tree(self.layers), workspace, of_task)
            # The copies are not the trial's writing, so they do not count towards its cap.
            options = f"size={self._size + copy_up.room_for(copies)},nr_inodes={_MOST_FILES + len(copies)}"
            linux.mount("tmpfs", str(self._written), "tmpfs", linux.MS_REMOUNT, options)
            copy_up.copy(copies, tree, self.upper)
        return self._overlay(stack, "root", self.layers, self.upper)

    def clean_root(self, stack: ExitStack) -> Path:
        """Mount a second root, with nothing of the trial's in it."""
        return self._overlay(stack, "clean", [str(IMAGE)], self._make(self.folder / "clean-upper", 0o755, 0))

    def side_folder(self, name: str, files: Iterable[SeedFile] = (), mode: int = 0o755) -> Path:
        """Make a folder outside the root, to bind into a container. What is written there counts towards the cap."""
        folder = self._make(self._written / name, mode, 0)
        empty = Tree([str(self._make(self.folder / f"{name}-empty", 0o755, 0))])
        for file in files:
            self._plant(file, folder, empty)
        return folder

    def attach(self, mounts: Sequence[Mount]) -> str:
        """Return a folder that has each mount, read-only, at its target's path."""
        folder = self._make(self.folder / "mounts", 0o755, 0)
        empty = self._make(self.folder / "empty", 0o755, 0)
        for mount in mounts:
            (place := folder / mount.target.lstrip("/")).mkdir(parents=True)
            # A bind mount would show the source's path, with this product's name, in the trial's mountinfo.
            source = os.open(mount.source, os.O_PATH)
            self._stack.callback(os.close, source)
            options = f"lowerdir=/proc/self/fd/{source}:{empty},userxattr"
            linux.mount("overlay", str(place), "overlay", options=options)
            self._stack.callback(linux.unmount, str(place))
            (self._seed / mount.target.lstrip("/")).mkdir(parents=True)
        return str(folder)

    def is_full(self) -> bool:
        usage = os.statvfs(self._written)
        return not (usage.f_bavail and usage.f_favail)

    def _overlay(self, stack: ExitStack, name: str, layers: list[str], upper: Path) -> Path:
        root, work = self.folder / name, upper.with_name(f"{name}-work")
        for folder in (root, work):
            self._make(folder, 0o755, 0)
        options = f"lowerdir={':'.join(layers)},upperdir={upper},workdir={work},userxattr"
        linux.mount("overlay", str(root), "overlay", options=options)
        stack.callback(linux.unmount, str(root))
        return root

    def _make(self, folder: Path, mode: int, owner: int) -> Path:
        folder.mkdir()
        self._own(folder, mode, owner)
        return folder

    def _own(self, path: Path, mode: int, owner: int) -> None:
        os.chown(path, self._first_id + owner, self._first_id + owner)
        path.chmod(mode)

    def _plant(self, file: SeedFile, place: Path, tree: Tree) -> None:
        *folders, name = PurePosixPath(tree.resolve("/" + file.path, follow=False)[0]).parts[1:]
        below: Node | None = tree.root
        for part in folders:
            place, below = place / part, below and below.child(part)
            if file.yields and ((below and not below.is_folder) or place.is_file()):
                return
            if place.is_dir():
                continue
            # An overlay shows the owner and mode of the topmost layer's folder, so they are copied from below.
            if below and below.status:
                self._make(place, stat.S_IMODE(below.status.st_mode), below.status.st_uid - self._first_id)
                os.chown(place, -1, below.status.st_gid)
            else:
                self._make(place, 0o755, file.owner)
        place /= name
        if not (file.yields and (place.exists() or (below and below.child(name)))):
            place.write_bytes(file.content)
            self._own(place, file.mode, file.owner)


def _tmpfs(stack: ExitStack, folder: Path, options: str) -> Path:
    folder.mkdir()
    stack.callback(folder.rmdir)
    linux.mount("tmpfs", str(folder), "tmpfs", options="mode=755" + options)
    stack.callback(linux.unmount, str(folder))
    return folder
