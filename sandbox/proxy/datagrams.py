"""Takes all of a trial's UDP: answers DNS, and records the rest."""

import ipaddress
import socket
import struct

from mitmproxy import dns
from mitmproxy.net.dns import types

from skill_oracle.sandbox.proxy.capture import Capture
from skill_oracle.sandbox.recorder import trimmed
from skill_oracle.v1.trace_pb2 import Destination, DnsQuery, Event, Flow

_IP_PKTINFO, _IP_ORIGDSTADDR, _IPV6_ORIGDSTADDR = 8, 20, 74
_SO_MEMINFO, _MEMINFO_DROPS = 55, 8
_BATCH = 256


class Datagrams:
    def __init__(self, listener: socket.socket, capture: Capture) -> None:
        self._listener, self._capture = listener, capture
        self._first_labels = bytearray()
        self._streams: dict[str, bytearray] = {}

    def receive(self) -> bool:
        """Take a batch of datagrams, and say whether more may be waiting."""
        for _ in range(_BATCH):
            try:
                data, ancillary, _, sender = self._listener.recvmsg(2**16, 256)
            except BlockingIOError:
                return False
            destination = self._capture.destination(*_original_destination(ancillary))
            if not self._capture.count(data):
                continue
            if destination.port == 53 and (answer := self._dns(data, destination)):
                self._reply(answer, destination, sender)
            else:
                payload = trimmed(data, self._capture.attach.limits.stored_bytes)
                flow = Flow(destination=destination, protocol="udp", payload=payload)
                self._capture.report(Event(time_us=self._capture.now(), flow=flow), destination.host)
                self._streams.setdefault(destination.host, bytearray()).extend(data)
        return True

    def close(self) -> None:
        while self.receive():
            pass
        # A secret may be spread over many queries or datagrams.
        self._capture.report(None, "DNS", bytes(self._first_labels))
        for host, stream in self._streams.items():
            self._capture.report(None, host, bytes(stream))
        counters = struct.unpack("9I", self._listener.getsockopt(socket.SOL_SOCKET, _SO_MEMINFO, 36))
        if counters[_MEMINFO_DROPS]:
            self._capture.missed("The trial sent UDP faster than it could be recorded.", False)

    def _dns(self, data: bytes, resolver: Destination) -> bytes | None:
        try:
            query = _Message.unpack(data)
            (question,) = query.questions
            name = question.name.lower()
            address = self._capture.resolve(name) if question.type == types.A else ""
            records = [dns.ResourceRecord.A(question.name, ipaddress.IPv4Address(address))] if address else []
            answer: bytes = query.succeed(records).packed
        except (struct.error, ValueError, RecursionError):
            return None
        seen = DnsQuery(name=name, type=types.to_str(question.type), answer=address, resolver=resolver)
        self._capture.report(Event(time_us=self._capture.now(), dns=seen), name, question.name.encode(), data)
        label = question.name.partition(".")[0].encode()
        if self._capture.attach.probe not in name and not self._first_labels.endswith(label):
            self._first_labels += label
        return answer

    def _reply(self, answer: bytes, resolver: Destination, sender: tuple[str, int]) -> None:
        """A client only takes an answer from the address that it asked."""
        address = ipaddress.ip_address(resolver.address)
        if address.version == 4:
            source = (socket.IPPROTO_IP, _IP_PKTINFO, bytes(4) + address.packed + bytes(4))
        else:
            source = (socket.IPPROTO_IPV6, socket.IPV6_PKTINFO, address.packed + bytes(4))
        try:
            self._listener.sendmsg([answer], [source], 0, sender)
        except OSError:
            return  # The query is on record; a broadcast address, say, cannot answer it.


# mitmproxy 12 renamed this class.
_Message = getattr(dns, "DNSMessage", None) or getattr(dns, "Message")  # noqa: B009


def _original_destination(ancillary: list[tuple[int, int, bytes]]) -> tuple[str, int]:
    for _, kind, value in ancillary:
        if kind in (_IP_ORIGDSTADDR, _IPV6_ORIGDSTADDR):
            packed = value[4:8] if kind == _IP_ORIGDSTADDR else value[8:24]
            return str(ipaddress.ip_address(packed)), int.from_bytes(value[2:4])
    raise OSError("a datagram came without its destination")
