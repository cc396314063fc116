"""How a client reaches an oracle: TLS, its token, and retries."""

import contextlib
import functools
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypedDict, TypeVar, Unpack

import grpc

from skill_oracle.clients.requests import TLS_SCHEMES, errors
from skill_oracle.proto.errors import BadInput
from skill_oracle.proto.files import read_whole
from skill_oracle.proto.wire import CHANNEL_OPTIONS, MAX_MESSAGE_BYTES, is_private
from skill_oracle.v1.cache_pb2_grpc import CacheServiceStub
from skill_oracle.v1.service_pb2_grpc import OracleServiceStub

_Stub = TypeVar("_Stub")
# Every call is safe to repeat, because a finished trial is stored and a running trial is shared between callers.
_RETRIES = {
    "maxAttempts": 5,
    "initialBackoff": "0.25s",
    "maxBackoff": "5s",
    "backoffMultiplier": 2,
    "retryableStatusCodes": ["UNAVAILABLE", "RESOURCE_EXHAUSTED"],
}
_OPTIONS = (
    *CHANNEL_OPTIONS,
    ("grpc.service_config", json.dumps({"methodConfig": [{"name": [{}], "retryPolicy": _RETRIES}]})),
    ("grpc.per_rpc_retry_buffer_size", MAX_MESSAGE_BYTES // 4),
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 2000),
)


class Credentials(TypedDict, total=False):
    """A client's token, and the paths of its PEM files. Each defaults to a variable such as SKILL_ORACLE_TOKEN."""

    token: str | None
    server_ca: str | os.PathLike[str] | None
    client_certificate: str | os.PathLike[str] | None
    client_key: str | os.PathLike[str] | None


class Connection:
    """A gRPC channel to an oracle, whose stubs send the caller's token with every call."""

    def __init__(self, address: str, channels: Any, **given: Unpack[Credentials]) -> None:
        """`channels` is the module that makes the channel: `grpc` or `grpc.aio`."""
        if unknown := given.keys() - Credentials.__annotations__.keys():
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        token, *files = (
            given.get(name) or os.environ.get(f"SKILL_ORACLE_{name.upper()}") for name in Credentials.__annotations__
        )
        secure, target = address.startswith(TLS_SCHEMES), address.partition("://")[2].rstrip("/")
        self._token = str(token or "").strip()
        if not (self._token.isascii() and self._token.isprintable()):
            raise BadInput("The token has characters that no token has. Check SKILL_ORACLE_TOKEN.")
        if self._token and not (secure or is_private(address)):
            raise BadInput(f"The token would go to {address} in the clear. Write the address as grpcs://{address}.")
        if secure:
            server_ca, certificate, key = (_pem(str(file)) if file else None for file in files)
            if bool(certificate) != bool(key):
                raise BadInput("A client certificate needs its key: give both, or neither.")
            credentials = grpc.ssl_channel_credentials(server_ca, key, certificate)
            self.channel = channels.secure_channel(target, credentials, _OPTIONS)
        else:
            self.channel = channels.insecure_channel(address, _OPTIONS)

    def stub(self, kind: type[_Stub]) -> _Stub:
        make: Any = kind
        stub: _Stub = make(self.channel)
        for name, call in vars(stub).items() if self._token else ():
            setattr(stub, name, functools.partial(call, metadata=[("authorization", f"Bearer {self._token}")]))
        return stub


class Services(NamedTuple):
    """The blocking stubs of an oracle's two gRPC services. This is internal, unlike the methods of `Client`."""

    address: str
    oracle: OracleServiceStub
    cache: CacheServiceStub


@contextlib.contextmanager
def open_services(address: str) -> Iterator[Services]:
    """Connect as `Client` does, and turn each gRPC error raised inside the block into an OracleError."""
    connection = Connection(address, grpc)
    with connection.channel, errors(address):
        yield Services(address, connection.stub(OracleServiceStub), connection.stub(CacheServiceStub))


def _pem(path: str) -> bytes:
    try:
        data = read_whole(Path(path).expanduser())
    except OSError as error:
        raise BadInput(f"{path} cannot be read: {error.strerror}.") from None
    if b"-----BEGIN " not in data:
        raise BadInput(f"{path} is not a PEM file.")
    return data
