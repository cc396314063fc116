"""A trial's network: loopback only, with every other address made local and handed to the proxy."""

import fcntl
import socket
import struct
import subprocess
from pathlib import Path

from skill_oracle.proto.errors import Unavailable
from skill_oracle.sandbox.embedded import host, linux
from skill_oracle.sandbox.world import OWN_ADDRESS

# Above the ephemeral range, so that no client of the trial's is given it.
_TCP_PORT = 61053
_IP_TRANSPARENT, _IP_RECVORIGDSTADDR, _IPV6_TRANSPARENT, _IPV6_RECVORIGDSTADDR = 19, 20, 75, 74
_SO_RCVBUFFORCE = 33
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1

_ROUTES = f"""address add {OWN_ADDRESS}/32 dev lo
route add local 0.0.0.0/0 dev lo src {OWN_ADDRESS}
"""
_ROUTES_6 = "route add local ::/0 dev lo src ::1\n"

# tproxy keeps the original destination, for UDP too, and needs no connection tracking.
_RULES = f"""table inet egress {{
  chain capture {{
    type filter hook prerouting priority mangle; policy accept;
    ip daddr {{ 127.0.0.0/8, {OWN_ADDRESS} }} accept
    ip6 daddr ::1 accept
    meta l4proto tcp tproxy to :{_TCP_PORT} accept
    meta l4proto udp tproxy to :53 accept
  }}
}}
"""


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
    _apply(["ip", "-batch", "-"], _ROUTES + (_ROUTES_6 if ipv6 else ""))
    _apply(["nft", "-f", "-"], _RULES)
    return [_listener(socket.SOCK_STREAM, _TCP_PORT, ipv6), _listener(socket.SOCK_DGRAM, 53, ipv6)]


def _apply(command: list[str], script: str) -> None:
    done = subprocess.run([host.program(command[0]), *command[1:]], input=script, text=True, capture_output=True)
    if done.returncode:
        raise Unavailable(
            f"{command[0]} could not set up the trial's network: {done.stderr.strip()[:200]}. "
            "The kernel needs nf_tables and nft_tproxy; as root, run `modprobe nft_tproxy`."
        )


def _listener(kind: socket.SocketKind, port: int, ipv6: bool) -> socket.socket:
    listener = socket.socket(socket.AF_INET6 if ipv6 else socket.AF_INET, kind)
    options = [(socket.IPPROTO_IP, _IP_TRANSPARENT), (socket.IPPROTO_IP, _IP_RECVORIGDSTADDR)]
    if ipv6:
        listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        options += [(socket.IPPROTO_IPV6, _IPV6_TRANSPARENT), (socket.IPPROTO_IPV6, _IPV6_RECVORIGDSTADDR)]
    for level, option in options:
        listener.setsockopt(level, option, 1)
    listener.bind(("", port))
    if kind == socket.SOCK_STREAM:
        listener.listen(4096)
        return listener
    try:
        listener.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, 2**24)
    except PermissionError:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**24)
    return listener
