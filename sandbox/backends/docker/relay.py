"""The sidecar's program. It owns the trials' network, and passes all traffic and output over its standard streams.

So the proxy, and the model's key with it, stay with the oracle. It runs on the sandbox image's Python, with only the
standard library, and ends when its input does.
"""

import asyncio
import base64
import contextlib
import glob
import itertools
import json
import os
import shutil
import subprocess
import sys
import time
import zipfile
from pathlib import Path

from skill_oracle.sandbox.backends.docker.frames import Kind, Reader, frame
from skill_oracle.sandbox.proxy.client_end import ClientEnd
from skill_oracle.sandbox.proxy.listeners import Listeners
from skill_oracle.sandbox.world import interception

# Wheels may expect these libraries on any Linux, besides those that Python itself links.
_WHEEL_LIBRARIES = ("stdc++", "gcc_s", "z", "m", "dl", "pthread", "rt", "util")


def _send(kind: Kind, payload: bytes = b"", about: object = None) -> None:
    head = b"" if about is None else json.dumps(about).encode() + b"\n"
    sys.stdout.buffer.write(frame(kind, head + payload))
    sys.stdout.buffer.flush()


class Relay:
    """The sidecar's side of a trial. The runner calls its public methods by name, through `Sidecar.call`."""

    def __init__(self, kit: Path) -> None:
        self._kit, self._numbers = kit, itertools.count(1)
        self._ends: dict[int, ClientEnd] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._pipes: dict[Kind, int] = {}
        subprocess.run(["ip", "-batch", "-"], input=interception.ROUTES, text=True, check=True)
        routed = subprocess.run(["ip", "-batch", "-"], input=interception.ROUTES_6, text=True, capture_output=True)
        self._ipv6 = not routed.returncode
        subprocess.run(["nft", "-f", "-"], input=interception.RULES, text=True, check=True)

    def place(self, files: list[tuple[str, str, int]]) -> None:
        """Replace the contents of the kit's `run` folder with these files."""
        shutil.rmtree(self._kit / "run", ignore_errors=True)
        for name, content, mode in files:
            (path := self._kit / "run" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(base64.b64decode(content))
            path.chmod(mode)

    def add_python(self) -> None:
        python = Path(sys.executable).resolve()
        shutil.copy(python, self._kit / "bin/python3")
        library = shutil.copytree(Path(os.__file__).parent, self._kit / "lib" / python.name, symlinks=True)
        # Python takes for its home the nearest folder above it that has this file, and the trial has one in /usr.
        zipfile.ZipFile(self._kit / "lib" / f"{python.name.replace('.', '')}.zip", "w").close()
        linked = subprocess.run(["ldd", python, *library.glob("lib-dynload/*.so")], capture_output=True, text=True)
        wanted = {line.split()[2] for line in linked.stdout.splitlines() if "=> /" in line}
        wanted.update(path for name in _WHEEL_LIBRARIES for path in glob.glob(f"/usr/lib/*/lib{name}.so.?"))
        for path in wanted:
            shutil.copy(path, self._kit / "lib")

    def begin(self, probe: str, most_written: int) -> int:
        """Start relaying a trial, and return the time by the daemon's clock, which the tracer uses."""
        now = time.time_ns() // 1000
        shutil.rmtree("/dev/shm", ignore_errors=True)
        os.chmod("/dev/shm", 0o1777)
        for kind in (Kind.STDOUT, Kind.STDERR):
            os.mkfifo(path := self._kit / "run" / str(int(kind)))
            path.chmod(0o622)
            self._pipes[kind] = os.open(path, os.O_RDWR | os.O_NONBLOCK)
            asyncio.get_running_loop().add_reader(self._pipes[kind], self._pass_output, kind)
        tcp, udp = interception.listeners(self._ipv6)
        self._listeners = Listeners(tcp, udp, self._connect, lambda data, route: _send(Kind.DATAGRAM, data, route))
        self._disk_monitor = asyncio.create_task(self._monitor_disks(most_written))
        interception.send_probes(probe)
        return now

    def end(self, probe: str) -> bool:
        """Return whether any datagram was dropped. Data that open connections still hold is sent afterwards."""
        self._disk_monitor.cancel()
        for kind, descriptor in self._pipes.items():
            while self._pass_output(kind):
                pass
            asyncio.get_running_loop().remove_reader(descriptor)
            os.close(descriptor)
        interception.send_probes(probe)
        return self._listeners.close()

    def _pass_output(self, kind: Kind) -> bool:
        with contextlib.suppress(BlockingIOError):
            _send(kind, os.read(self._pipes[kind], 2**18))
            return True
        return False

    async def _monitor_disks(self, most: int) -> None:
        """All containers share the daemon's disk, so its growth only signals that the trial should be measured."""
        used, growth = shutil.disk_usage("/").used, 0
        while shutil.disk_usage("/dev/shm").used <= most:
            await asyncio.sleep(0.05)
            before, used = used, shutil.disk_usage("/").used
            if (growth := growth + max(0, used - before)) > most / 2:
                growth = 0
                _send(Kind.DISK_GREW)
        _send(Kind.SHM_FULL)

    def _connect(self, end: ClientEnd, address: str, port: int) -> None:
        self._ends[number := next(self._numbers)] = end
        _send(Kind.OPEN, about=(number, address, port))
        self._tasks.add(task := asyncio.create_task(self._pass_on(number, end)))
        task.add_done_callback(self._tasks.discard)

    async def _pass_on(self, number: int, end: ClientEnd) -> None:
        while data := await end.read(2**16):
            _send(Kind.DATA, data, number)
        _send(Kind.END, about=number)

    async def _release(self, end: ClientEnd) -> None:
        await end.drain()
        end.release()

    def _take(self, kind: int, payload: bytes) -> None:
        if kind == Kind.CALL:
            name, *arguments = json.loads(payload)
            return _send(Kind.ANSWER, json.dumps(getattr(self, name)(*arguments)).encode())
        head, _, data = payload.partition(b"\n")
        about = json.loads(head)
        if kind == Kind.DATAGRAM:
            interception.reply(self._listeners.udp, data, about)
        elif kind == Kind.RELEASE:
            self._tasks.add(task := asyncio.create_task(self._release(self._ends.pop(about))))
            task.add_done_callback(self._tasks.discard)
        elif end := self._ends.get(about):
            end.write(data) if kind == Kind.DATA else end.close()
        return None


async def main(kit: str) -> None:
    loop, reader, relay = asyncio.get_running_loop(), Reader(), Relay(Path(kit))
    # A relay that goes on after a failure would leave traffic unseen.
    ended: asyncio.Future[object] = loop.create_future()
    loop.set_exception_handler(lambda _, context: ended.set_result(context.get("exception")))

    def read() -> None:
        if not (data := os.read(0, 2**20)):
            raise EOFError("the runner has ended")
        for kind, payload in reader.feed(data):
            relay._take(kind, payload)

    loop.add_reader(0, read)
    print(repr(await ended), file=sys.stderr, flush=True)
    os._exit(1)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
