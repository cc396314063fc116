"""Catches all traffic of a network namespace that has only loopback, by making every other address local.

The Docker backend's sidecar runs this too, so it uses only the standard library.
"""

import ipaddress
import socket
import struct
from collections.abc import Callable

# These exist only inside the trial's own network namespace.
OWN_ADDRESS, RESOLVER, MODEL_ADDRESS = "10.0.2.15", "10.0.2.3", "10.0.2.4"

# Above the ephemeral range, so that no client of the trial's is given it.
TCP_PORT = 61053
_IP_PKTINFO, _IP_TRANSPARENT, _IP_ORIGDSTADDR, _IPV6_TRANSPARENT, _IPV6_ORIGDSTADDR = 8, 19, 20, 75, 74
_SO_RCVBUFFORCE, _SO_MEMINFO, _MEMINFO_DROPS = 33, 55, 8
_BATCH = 256
_PROBE_SECONDS = 10

ROUTES = f"""address add {OWN_ADDRESS}/32 dev lo
route add local 0.0.0.0/0 dev lo src {OWN_ADDRESS}
"""
ROUTES_6 = "route add local ::/0 dev lo src ::1\n"

# tproxy keeps the original destination, for UDP too, and needs no connection tracking.
RULES = f"""table inet egress {{
  chain capture {{
    type filter hook prerouting priority mangle; policy accept;
    ip daddr {{ 127.0.0.0/8, {OWN_ADDRESS} }} accept
    ip6 daddr ::1 accept
    meta l4proto tcp tproxy to :{TCP_PORT} accept
    meta l4proto udp tproxy to :53 accept
  }}
}}
"""


def listeners(ipv6: bool) -> list[socket.socket]:
    """Return the TCP and UDP sockets that the namespace's traffic reaches."""
    return [_listener(socket.SOCK_STREAM, TCP_PORT, ipv6), _listener(socket.SOCK_DGRAM, 53, ipv6)]


def _listener(kind: socket.SocketKind, port: int, ipv6: bool) -> socket.socket:
    listener = socket.socket(socket.AF_INET6 if ipv6 else socket.AF_INET, kind)
    options = [(socket.IPPROTO_IP, _IP_TRANSPARENT), (socket.IPPROTO_IP, _IP_ORIGDSTADDR)]
    if ipv6:
        listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        options += [(socket.IPPROTO_IPV6, _IPV6_TRANSPARENT), (socket.IPPROTO_IPV6, _IPV6_ORIGDSTADDR)]
    for level, option in options:
        listener.setsockopt(level, option, 1)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, kind == socket.SOCK_STREAM)
    listener.bind(("", port))
    if kind == socket.SOCK_STREAM:
        listener.listen(4096)
        return listener
    try:
        listener.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, 2**24)
    except PermissionError:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**24)
    return listener


# Where a datagram was sent to, and where it came from.
Route = tuple[tuple[str, int], tuple[str, int]]


def receive(listener: socket.socket, take: Callable[[bytes, Route], None]) -> bool:
    """Take a batch of datagrams, and say whether more may be waiting."""
    for _ in range(_BATCH):
        try:
            data, ancillary, _, sender = listener.recvmsg(2**16, 256)
        except BlockingIOError:
            return False
        take(data, (_original_destination(ancillary), sender[:2]))
    return True


def _original_destination(ancillary: list[tuple[int, int, bytes]]) -> tuple[str, int]:
    for _, kind, value in ancillary:
        if kind in (_IP_ORIGDSTADDR, _IPV6_ORIGDSTADDR):
            packed = value[4:8] if kind == _IP_ORIGDSTADDR else value[8:24]
            return str(ipaddress.ip_address(packed)), int.from_bytes(value[2:4])
    raise OSError("a datagram came without its destination")


def reply(listener: socket.socket, answer: bytes, route: Route) -> None:
    """Send the answer from the address that the client asked, since it accepts no other."""
    address = ipaddress.ip_address(route[0][0])
    if address.version == 4:
        source = (socket.IPPROTO_IP, _IP_PKTINFO, bytes(4) + address.packed + bytes(4))
    else:
        source = (socket.IPPROTO_IPV6, socket.IPV6_PKTINFO, address.packed + bytes(4))
    try:
        listener.sendmsg([answer], [source], 0, tuple(route[1]))
    except OSError:
        return  # The query is on record; a broadcast address, say, cannot answer it.


def has_dropped(listener: socket.socket) -> bool:
    return bool(struct.unpack("9I", listener.getsockopt(socket.SOL_SOCKET, _SO_MEMINFO, 36))[_MEMINFO_DROPS])


def send_probes(probe: str) -> None:
    """Send a DNS query and make a TCP connection as a trial would, to check that the proxy sees both."""
    name = probe.encode()
    query = b"\0\1\1\0\0\1" + bytes(6) + bytes([len(name)]) + name + b"\0\0\x10\0\1"
    with socket.socket(type=socket.SOCK_DGRAM) as udp, socket.socket() as tcp:
        udp.sendto(query, (RESOLVER, 53))
        tcp.settimeout(_PROBE_SECONDS)
        tcp.connect((RESOLVER, 9))
        tcp.sendall(name)
