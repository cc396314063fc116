"""One container. Each time that it starts, it runs the script that the sidecar has put in the kit."""

import asyncio
import contextlib
import json
import os
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import docker
from docker.types import Mount as Volume
from docker.types import Ulimit

from skill_oracle.sandbox.backends.docker import daemon
from skill_oracle.sandbox.backends.docker.files import FileEntry, packed
from skill_oracle.sandbox.backends.docker.frames import Kind
from skill_oracle.sandbox.backends.docker.sidecar import Sidecar
from skill_oracle.sandbox.backends.docker.streams import Attachment
from skill_oracle.sandbox.runner import crowding
from skill_oracle.sandbox.spec import KIT, Mount, SeedFile, TrialLimits
from skill_oracle.sandbox.world import launch, seccomp

# This folder holds the script, and the files that come with it.
RUN = f"{KIT}/run"


def line(tool: str, *arguments: str) -> str:
    return shlex.join(launch.tool(tool, *arguments))


def _file_servers(root: str) -> list[int]:
    """Return the fuse-overlayfs process that serves this root, if any. While it waits for a core, so does the trial."""
    lines = ((int(pid), crowding.read_proc(f"/proc/{pid}/cmdline")) for pid in os.listdir("/proc") if pid.isdigit())
    return [pid for pid, words in lines if b"fuse-overlayfs\0" in words and words.endswith(f"\0{root}\0".encode())]


class DockerContainer:
    """A container that shares the sidecar's network, and can be started more than once."""

    def __init__(
        self,
        sidecar: Sidecar,
        image: str,
        limits: TrialLimits,
        mounts: Sequence[Mount] = (),
        setuid_works: bool = False,
        program: Sequence[str] = (),
        uid: int = 0,
    ) -> None:
        """Given a `program`, the container runs that instead, with no kit and none of the tracer's capabilities."""
        self._sidecar, self._api = sidecar, sidecar.api
        self._pid: int | None = None
        self._root = ""
        self._file_servers: list[int] | None = None
        volumes = ({} if program else {KIT: sidecar.kit}) | {mount.target: sidecar.volume(mount) for mount in mounts}
        rlimits = {"fsize": limits.written_bytes, "core": 0, "nofile": 1024}
        settings = self._api.create_host_config(
            network_mode=f"container:{sidecar.name}",
            ipc_mode=f"container:{sidecar.name}",
            cgroupns="private",
            init=False,
            cap_drop=["ALL"],
            cap_add=list(launch.AGENT_CAPABILITIES if program else launch.TRACER_CAPABILITIES),
            security_opt=[
                f"seccomp={json.dumps(seccomp.docker_profile())}",
                *["no-new-privileges"] * (not setuid_works),
            ],
            pids_limit=limits.processes + 8,
            mem_limit=max(limits.memory_bytes, 2**25),
            memswap_limit=max(limits.memory_bytes, 2**25),
            oom_score_adj=1000,
            ulimits=[Ulimit(name=name, soft=most, hard=most) for name, most in rlimits.items()],
            log_config={"type": "none"},
            mounts=[Volume(place, name, read_only=True, no_copy=True) for place, name in volumes.items()],
        )
        settings.update(MaskedPaths=[*launch.MASKED, "/sys"], ReadonlyPaths=launch.READ_ONLY)
        self.id: str = self._api.create_container(
            image,
            list(program[1:]) or [f"{RUN}/start"],
            entrypoint=list(program[:1]) or launch.tool("sh"),
            user=f"{uid}:{uid}",
            working_dir="/",
            healthcheck={"test": ["NONE"]},
            labels=sidecar.labels,
            # Otherwise the client's proxy settings, with their passwords, would be passed to the container.
            use_config_proxy=False,
            host_config=settings,
        )["Id"]

    def put(self, files: Mapping[str, FileEntry | None]) -> None:
        self._api.put_archive(self.id, "/", packed(files))

    async def load(self, script: str, files: Iterable[SeedFile]) -> None:
        start = SeedFile("start", f"{line('rm', '-f', '/.dockerenv')}\n{script}\n".encode(), 0o600)
        await self._sidecar.place([start, *files])

    async def run(self, take: Callable[[int, bytes], None]) -> int:
        """Return the container's exit status once every process has ended. `take` gets its output, by descriptor."""
        self._pid = self._file_servers = None
        output = await asyncio.to_thread(Attachment, self._api, self.id, "stdout", "stderr")
        with contextlib.closing(output):
            await asyncio.to_thread(self._api.start, self.id)
            found = await asyncio.to_thread(self._api.inspect_container, self.id)
            self._pid = found["State"]["Pid"]
            self._root = ((found.get("GraphDriver") or {}).get("Data") or {}).get("MergedDir", "")
            async for stream, data in output.frames():
                take(stream, data)
        return int((await asyncio.to_thread(self._api.wait, self.id))["StatusCode"])

    async def collect(
        self, script: str, files: Iterable[SeedFile], most: int, seconds: float, stop: asyncio.Event
    ) -> tuple[bytes, bytes, int | None]:
        """Run a script, and return its stdout, stderr and exit status, which is None if it had to be killed."""
        said = {Kind.STDOUT.value: bytearray(), Kind.STDERR.value: bytearray()}
        await self.load(script, files)
        running = asyncio.create_task(self.run(lambda stream, data: said[stream].extend(data)))
        clock = crowding.UncrowdedClock(self.pids)
        deadline, killed = clock.now() + seconds, False
        while not (await asyncio.wait([running], timeout=0.05))[0]:
            clock.sample()
            if stop.is_set() or sum(map(len, said.values())) > most or clock.now() > deadline:
                killed = True
                await self.kill()
        status = running.result()
        return bytes(said[Kind.STDOUT]), bytes(said[Kind.STDERR]), None if killed else status

    def pids(self) -> list[int] | None:
        """Return the container's processes, or None while it starts. A daemon on another kernel shows none."""
        if self._pid is None:
            return None
        with contextlib.suppress(OSError):
            if self.id in Path(f"/proc/{self._pid}/cgroup").read_text():
                if self._file_servers is None:
                    self._file_servers = _file_servers(self._root)
                return [*crowding.family(self._pid), *self._file_servers]
        return []

    async def kill(self) -> None:
        """Kill the container. This does nothing while it is still starting."""
        with contextlib.suppress(docker.errors.APIError):
            await asyncio.to_thread(self._api.kill, self.id)

    def written_bytes(self) -> int:
        listed = self._api.containers(all=True, size=True, filters={"id": self.id})
        return int(listed[0].get("SizeRw", 0)) if listed else 0

    def ran_out_of_memory(self) -> bool:
        return bool(self._api.inspect_container(self.id)["State"]["OOMKilled"])

    def remove(self) -> None:
        daemon.remove(self._api, self.id)
