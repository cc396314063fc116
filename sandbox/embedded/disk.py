"""A trial's file system: the image, a layer of seed files, and a capped tmpfs for what it writes."""

import os
import stat
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path, PurePosixPath

from skill_oracle.sandbox.embedded import linux
from skill_oracle.sandbox.sensors.tree import Node, Tree
from skill_oracle.sandbox.spec import SeedFile

# The runner covers this folder in its own mount namespace. Every machine has it, anyone may enter
# it, and nothing that the runner needs is in it.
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
    def __init__(self, stack: ExitStack, first_id: int, files: Iterable[SeedFile], size: int) -> None:
        self.folder = _tmpfs(stack, SCRATCH / "trial", "")
        self._written = _tmpfs(stack, self.folder / "written", f",size={size},nr_inodes={_MOST_FILES}")
        self._first_id = first_id
        self._seed, self.upper = self.folder / "seed", self._written / "upper"
        self.layers = [str(self._seed), str(IMAGE)]
        self.shared_memory = self._make(self._written / "shm", 0o1777, 0)
        self._make(self._seed, 0o755, 0)
        image = Tree([str(IMAGE)])
        for file in files:
            self._plant(file, image)
        self.root = self._overlay(stack, "root", self.layers, self.upper)

    def clean_root(self, stack: ExitStack) -> Path:
        """A second root, with nothing of the trial's in it."""
        return self._overlay(stack, "clean", [str(IMAGE)], self.folder / "clean-upper")

    def is_full(self) -> bool:
        usage = os.statvfs(self._written)
        return not (usage.f_bavail and usage.f_favail)

    def _overlay(self, stack: ExitStack, name: str, layers: list[str], upper: Path) -> Path:
        root, work = self.folder / name, upper.with_name(f"{name}-work")
        for folder in (root, upper, work):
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

    def _plant(self, file: SeedFile, image: Tree) -> None:
        *folders, name = PurePosixPath(image.resolve(file.path, follow=False)[0]).parts[1:]
        place = self._seed
        below: Node | None = image.root
        for part in folders:
            place, below = place / part, below and below.child(part)
            if file.yields and ((below and not below.is_folder) or place.is_file()):
                return
            if place.is_dir():
                continue
            # The topmost layer's folder gives the merged one its owner and mode.
            if below and below.status:
                self._make(place, stat.S_IMODE(below.status.st_mode), below.status.st_uid - self._first_id)
            else:
                self._make(place, 0o755, file.owner)
        place /= name
        if not (file.yields and (place.exists() or (below and below.child(name)))):
            place.write_bytes(file.content)
            self._own(place, file.mode, file.owner)


def _tmpfs(stack: ExitStack, folder: Path, options: str) -> Path:
    folder.mkdir(exist_ok=True)
    linux.mount("tmpfs", str(folder), "tmpfs", options="mode=755" + options)
    stack.callback(linux.unmount, str(folder))
    return folder
