"""What a task's trials start from: its image, with what its set-up script or its files add."""

import asyncio
import dataclasses
import fcntl
import functools
import posixpath
import time
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from cachetools import FIFOCache, LRUCache

from skill_oracle.sandbox.backends.docker import images, layers, snapshot, steps
from skill_oracle.sandbox.backends.docker.container import DockerContainer
from skill_oracle.sandbox.backends.docker.files import FileEntry, Files, entries, folder, indexed_entries
from skill_oracle.sandbox.backends.docker.sidecar import Sidecar
from skill_oracle.sandbox.spec import AGENT_UID, WORKSPACE, Layer, SetupFailed, TrialSpec
from skill_oracle.sandbox.world.home import with_home

_MOST_KEPT = 24


@dataclass
class BaseImage:
    """The image, files, user and variables that a task's containers start with."""

    image: str
    # The top layer of these files is not in the image, and is copied into each container.
    files: Files
    workdir: str
    uid: int | None = None
    env: dict[str, str] = field(default_factory=dict)
    # The image's own volumes, which Docker's list of changes leaves out.
    volumes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        self.writable = functools.cache(lambda uid: snapshot.writable(self.files, uid))

    def fit(self, spec: TrialSpec) -> TrialSpec:
        """Return the spec with this image's user, home and working directory."""
        uid = spec.uid if self.uid is None else self.uid
        own = (dataclasses.replace(file, owner=uid) if file.owner == AGENT_UID else file for file in spec.files)
        environment = dataclasses.replace(spec.environment, workdir=self.workdir)
        fitted = dataclasses.replace(spec, uid=uid, files=tuple(own), environment=environment)
        # A task's image has root's tools and settings in /root, where its solution and verifier look for them.
        return with_home(fitted, "/root") if self.uid == 0 else fitted


class BaseImages:
    """Prepares each task's base image, and caches it for the runner's later trials."""

    def __init__(self, sidecar: Sidecar) -> None:
        self._sidecar, self._api = sidecar, sidecar.api
        self._by_task: LRUCache[str, BaseImage] = LRUCache(_MOST_KEPT)
        self._image_files = functools.lru_cache(4)(self._read_image)
        self._layer_files = functools.lru_cache(4)(_read_layer)
        self._layered: FIFOCache[tuple[str, str], BaseImage] = FIFOCache(_MOST_KEPT)

    async def get(self, spec: TrialSpec, stop: asyncio.Event) -> BaseImage:
        """The task's set-up script runs once, without any skill's packages."""
        base = await self._of_task(spec, stop)
        if not spec.layer:
            return base
        if (key := (spec.environment.digest, spec.layer.digest)) not in self._layered:
            self._layered[key] = await asyncio.to_thread(self._with_layer, base, spec.layer)
        return self._layered[key]

    def _with_layer(self, base: BaseImage, layer: Layer) -> BaseImage:
        files = base.files.with_layer_under_top(self._layer_files(layer.archive))
        return dataclasses.replace(base, image=layers.tag(self._api, layer), files=files)

    async def _of_task(self, spec: TrialSpec, stop: asyncio.Event) -> BaseImage:
        if (digest := spec.environment.digest) not in self._by_task:
            base = await asyncio.to_thread(self._of_image, spec)
            self._by_task[digest] = await self._set_up(base, spec, stop) if spec.environment.setup else base
        return self._by_task[digest]

    def _of_image(self, spec: TrialSpec) -> BaseImage:
        task = spec.environment
        found = self._api.inspect_image(images.tag(task))
        files, settings = self._image_files(found["Id"]), found["Config"]
        if not task.image:
            return BaseImage(found["Id"], Files({}, files), task.workdir)
        # With the root as its workspace, a trial could write anywhere without a finding.
        workdir = (task.workdir or settings.get("WorkingDir") or "").rstrip("/") or WORKSPACE
        workdir = files.tree().resolve(workdir)[0]
        uid = _uid(task.image.user or settings.get("User") or "0", files, task.name)
        seeds = [dataclasses.replace(file, path=f"{workdir}/{file.path}", owner=uid) for file in task.image.files]
        own = dict(files.with_seeds(seeds if task.image.name else (), time.time()).top())
        for place in (workdir, "/logs/agent", "/logs/artifacts", "/logs/verifier", "/tmp", "/run"):
            while place != "/" and not (files.get(place) or place in own):
                own[place], place = folder(0o1777 if place == "/tmp" else 0o755, uid), posixpath.dirname(place)
        env = dict(entry.partition("=")[::2] for entry in settings.get("Env") or ())
        return BaseImage(found["Id"], Files(own, files), workdir, uid, env, tuple(settings.get("Volumes") or ()))

    def _read_image(self, image: str) -> Files:
        path = images.archive(image)
        with open(f"{path}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                container = self._api.create_container(image, "true", labels=self._sidecar.labels)["Id"]
                with open(f"{path}.new", "wb") as partial:
                    partial.writelines(self._api.export(container))
                self._api.remove_container(container, v=True)
                path.with_name(f"{path.name}.new").replace(path)
            found = indexed_entries(path)
        # The trial has a /dev of its own, so a write to /dev/null must not count as changing a file of the image.
        return Files({name: entry for name, entry in found.items() if not name.startswith(("/.dockerenv", "/dev/"))})

    async def _set_up(self, base: BaseImage, spec: TrialSpec, stop: asyncio.Event) -> BaseImage:
        container = await asyncio.to_thread(DockerContainer, self._sidecar, base.image, spec.limits, setuid_works=True)
        try:
            if own := base.files.top():
                await asyncio.to_thread(container.put, own)
            await steps.set_up(container, spec.environment, base.workdir, base.env, stop)
            changed = await asyncio.to_thread(self._changed, container, base.files, spec)
        finally:
            await asyncio.to_thread(container.remove)
        return dataclasses.replace(base, files=Files({**base.files.top(), **changed}, base.files))

    def _changed(self, container: DockerContainer, before: Files, spec: TrialSpec) -> dict[str, FileEntry | None]:
        changed: dict[str, FileEntry | None] = {}
        with ExitStack() as stack:
            fetched = snapshot.Snapshot(self._api, stack, container.id, before, spec.limits.written_bytes)
            try:
                after = fetched.fetch((), only_there=False)
            except snapshot.TooLarge:
                raise SetupFailed(f"The task {spec.environment.name} sets up over limits.written_bytes.") from None
            for path in fetched.paths(after):
                old, new = before.get(path), after.get(path)
                new = new and new._replace(content=new.read(0, -1), offset=0)
                if not (old and new and old[:4] == new[:4] and (old.link, old.read(0, -1)) == (new.link, new.content)):
                    changed[path] = new
        return changed


def _read_layer(archive: Path) -> dict[str, FileEntry]:
    return entries(open(archive, "rb"))


def _uid(user: str, files: Files, task: str) -> int:
    name = user.partition(":")[0]
    accounts = (
        line.split(":") for line in (files.tree().read("/etc/passwd") or b"").decode(errors="replace").split("\n")
    )
    found = next((account[2] for account in accounts if account[0] == name and len(account) > 2), name)
    if not (found.isdecimal() or name == "root"):
        raise SetupFailed(f"The image of the task {task} has no user {name}. Name another as agent.user.")
    return int(found) if found.isdecimal() else 0
