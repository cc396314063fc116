"""A runner's sidecar container, and the volumes that its trials share with it."""

import asyncio
import base64
import contextlib
import json
import secrets
import tarfile
import tempfile
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from docker.types import Mount as Volume

from skill_oracle.proto.errors import Unavailable
from skill_oracle.sandbox.backends.docker import daemon, images
from skill_oracle.sandbox.backends.docker.daemon import LABEL, Api
from skill_oracle.sandbox.backends.docker.files import Files, packed
from skill_oracle.sandbox.backends.docker.frames import Kind, Reader, frame
from skill_oracle.sandbox.backends.docker.streams import Attachment
from skill_oracle.sandbox.spec import KIT, Environment, Mount, SeedFile
from skill_oracle.sandbox.world import seeds

_SOURCES = (
    *("backends/docker/relay.py", "backends/docker/frames.py"),
    *("world/interception.py", "proxy/listeners.py", "proxy/client_end.py"),
)
# A closed connection must not hold its port into the next trial.
_SYSCTLS = {"net.ipv4.ip_unprivileged_port_start": "0", "net.ipv4.tcp_max_tw_buckets": "0"}
_PATIENCE_SECONDS = 120


class Sidecar:
    """The container that owns the trials' network and relays their traffic and output to the runner."""

    def __init__(self, api: Api) -> None:
        # Trials can read a volume's name, so that name must not mention this product.
        self.api, self.name, self.kit = api, f"skill-oracle-{secrets.token_hex(8)}", secrets.token_hex(32)
        self.labels = {LABEL: self.name}
        self.alive = False
        self.listener: Callable[[int, bytes], None] = lambda kind, payload: None
        self._answers: asyncio.Queue[bytes | None] = asyncio.Queue()
        self._complaint = b""
        self._volumes: dict[str, str] = {}
        self.out_of_memory: set[str] = set()
        self.has_python = False

    async def start(self) -> None:
        with daemon.errors("start the sidecar"):
            await asyncio.to_thread(self._start)
        self.alive = True
        self._reading = asyncio.create_task(self._read())

    def _start(self) -> None:
        settings = self.api.create_host_config(
            network_mode="none",
            ipc_mode="shareable",
            # What a trial puts in /dev/shm counts towards the trial's own memory limit.
            shm_size=2**40,
            cap_drop=["ALL"],
            cap_add=["NET_ADMIN", "DAC_OVERRIDE", "FOWNER"],
            security_opt=["no-new-privileges"],
            sysctls=_SYSCTLS,
            mem_limit=2**31,
            log_config={"type": "none"},
            mounts=[Volume(KIT, self.kit, labels=self.labels)],
        )
        argv = ["python3", "-m", "skill_oracle.sandbox.backends.docker.relay", KIT]
        self.api.create_container(
            images.tag(Environment()),
            argv,
            name=self.name,
            hostname=seeds.HOSTNAME,
            working_dir="/opt",
            environment={"PATH": seeds.PATH},
            labels=self.labels,
            use_config_proxy=False,
            stdin_open=True,
            host_config=settings,
        )
        here = Path(__file__).parents[2]
        sources = (SeedFile(f"skill_oracle/sandbox/{name}", (here / name).read_bytes(), owner=0) for name in _SOURCES)
        self.api.put_archive(self.name, "/opt", packed(Files().with_seeds(sources).top()))
        self._output = Attachment(self.api, self.name, "stdout", "stderr")
        self.input = Attachment(self.api, self.name, "stdin")
        self.api.start(self.name)
        news = self.api.events(decode=True, filters={"label": f"{LABEL}={self.name}", "event": "oom"})
        threading.Thread(target=self._note_memory, args=[news], daemon=True).start()

    def _note_memory(self, news: Iterable[dict[str, Any]]) -> None:
        """Note out-of-memory events, to end the trial sooner. A container also reports them once it has ended."""
        with contextlib.suppress(Unavailable), daemon.errors("report events"):
            for event in news:
                self.out_of_memory.add(event["Actor"]["ID"])

    async def _read(self) -> None:
        reader = Reader()
        try:
            async for stream, data in self._output.frames():
                if stream == Kind.STDERR:
                    self._complaint = (self._complaint + data)[-600:]
                    continue
                for kind, payload in reader.feed(data):
                    self._answers.put_nowait(payload) if kind == Kind.ANSWER else self.listener(kind, payload)
        finally:
            self.alive = False
            self._answers.put_nowait(None)

    def send(self, kind: Kind, about: object, data: bytes = b"") -> None:
        self.input.send(frame(kind, json.dumps(about).encode() + b"\n" + data))

    async def call(self, method: str, *arguments: object) -> Any:
        """Call one of the relay's methods. Raises Unavailable."""
        self.input.send(frame(Kind.CALL, json.dumps([method, *arguments]).encode()))
        try:
            answer = await asyncio.wait_for(self._answers.get(), _PATIENCE_SECONDS) if self.alive else None
        except TimeoutError:
            answer = None
        if answer is None:
            self.alive = False
            raise Unavailable(
                f"The sidecar container stopped answering: {self._complaint.decode(errors='replace').strip()}\n"
                "The kernel of Docker's machine needs nf_tables and nft_tproxy."
            )
        return json.loads(answer)

    async def place(self, files: Iterable[SeedFile]) -> None:
        await self.call("place", [(file.path, base64.b64encode(file.content).decode(), file.mode) for file in files])

    def volume(self, mount: Mount) -> str:
        """Return a volume with a copy of this folder of the oracle's machine."""
        if mount.source not in self._volumes:
            name = secrets.token_hex(32)
            settings = self.api.create_host_config(mounts=[Volume("/mnt", name, labels=self.labels)])
            image = images.tag(Environment())
            carrier = self.api.create_container(image, "true", labels=self.labels, host_config=settings)["Id"]
            with tempfile.TemporaryFile() as archive:
                with tarfile.open(fileobj=archive, mode="w") as tar:
                    tar.add(mount.source, ".", filter=given_to_root)
                archive.seek(0)
                self.api.put_archive(carrier, "/mnt", archive)
            self.api.remove_container(carrier)
            self._volumes[mount.source] = name
        return self._volumes[mount.source]

    def close(self) -> None:
        daemon.sweep(self.api, self.name)


def given_to_root(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = 0
    return member
