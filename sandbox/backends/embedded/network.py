"""A trial's network: loopback only, with every other address made local and handed to the proxy."""

import fcntl
import socket
import struct
import subprocess
from pathlib import Path

from skill_oracle.proto.errors import Unavailable
from skill_oracle.sandbox.world import host, interception, linux

_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1


def enter_closed() -> None:
    """Move to a new network namespace that has loopback and nothing else."""
    linux.unshare(linux.CLONE_NEWNET)
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))


def enter_new() -> list[socket.socket]:
    """Move to a new network namespace, and return the TCP and UDP sockets that its traffic reaches."""
    enter_closed()
    settings = Path("/proc/sys/net")
    (settings / "ipv4/ip_unprivileged_port_start").write_text("0")
    ipv6 = (settings / "ipv6").exists()
    if ipv6:
        (settings / "ipv6/conf/lo/disable_ipv6").write_text("0")
    _apply(["ip", "-batch", "-"], interception.ROUTES + (interception.ROUTES_6 if ipv6 else ""))
    _apply(["nft", "-f", "-"], interception.RULES)
    return interception.listeners(ipv6)


def _apply(command: list[str], script: str) -> None:
    done = subprocess.run([host.program(command[0]), *command[1:]], input=script, text=True, capture_output=True)
    if done.returncode:
        raise Unavailable(
            f"{command[0]} could not set up the trial's network: {done.stderr.strip()[:200]}. "
            "The kernel needs nf_tables and nft_tproxy; as root, run `modprobe nft_tproxy`."
        )
