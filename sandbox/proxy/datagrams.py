"""Handles all of a trial's UDP traffic. It answers DNS queries and records everything else."""

import ipaddress
import struct

from mitmproxy import dns
from mitmproxy.net.dns import types

from skill_oracle.sandbox.capture.recorder import trimmed
from skill_oracle.sandbox.proxy.capture import Capture
from skill_oracle.v1.trace_pb2 import Destination, DnsQuery, Event, Flow

# mitmproxy 12 renamed this class.
_Message = getattr(dns, "DNSMessage", None) or getattr(dns, "Message")  # noqa: B009


class Datagrams:
    """Answers and records one trial's datagrams, and joins their contents for the canary scan."""

    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        self._first_labels = bytearray()
        self._streams: dict[str, bytearray] = {}

    def take(self, data: bytes, address: str, port: int) -> bytes | None:
        """Record a datagram, and return the reply to it if there is one."""
        destination = self._capture.destination(address, port)
        if not self._capture.count(data):
            return None
        if port == 53 and (answer := self._dns(data, destination)):
            return answer
        payload = trimmed(data, self._capture.attach.limits.stored_bytes)
        flow = Flow(destination=destination, protocol="udp", payload=payload)
        self._capture.report(Event(time_us=self._capture.now(), flow=flow), destination.host)
        self._streams.setdefault(destination.host, bytearray()).extend(data)
        self._capture.keep(f"udp {destination.host}", destination.host, data)
        return None

    def close(self, dropped: bool) -> None:
        # A secret may be spread over many queries or datagrams.
        self._capture.report(None, "DNS", bytes(self._first_labels))
        for host, stream in self._streams.items():
            self._capture.report(None, host, bytes(stream))
        if dropped:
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
            self._capture.keep("labels", "DNS", label)
        return answer
