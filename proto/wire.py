"""Settings that both ends of a channel must agree on, and how digests and enums are spelled."""

import hashlib
import ipaddress
import json
from typing import Any

# This leaves room for two skills at their size limit, or for one trace at its limit.
MAX_MESSAGE_BYTES = 512 * 2**20

CHANNEL_OPTIONS = (
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    # Compression is off, because gRPC would inflate a message, up to a thousandfold, before its sender is
    # authenticated.
    ("grpc.compression_enabled_algorithms_bitset", 1),
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.keepalive_timeout_ms", 60_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 10_000),
)


def is_private(address: str) -> bool:
    """Say whether only this machine can reach the address."""
    host = address.rpartition(":")[0]
    try:
        return address.startswith("unix:") or ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


def digest_of(*parts: object) -> str:
    """Digest JSON-like values, whatever the order of their keys."""
    return "sha256:" + hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def short_name(enum: Any, value: int) -> str:
    """Return `high` for SEVERITY_HIGH. A value from a newer oracle is `unknown`."""
    if value not in enum.values():
        return "unknown"
    prefix = enum.Name(0).removesuffix("UNSPECIFIED")
    return str(enum.Name(value)).removeprefix(prefix).lower()
