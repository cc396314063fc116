"""Connects to Temporal."""

import asyncio
import os
from datetime import timedelta
from pathlib import Path

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client, TLSConfig
from temporalio.service import RPCError

from skill_oracle.oracle.config import Config
from skill_oracle.proto.errors import BadInput, Unavailable
from skill_oracle.proto.files import read_whole


async def connect(address: str, config: Config) -> Client:
    settings, (host, _, port) = config.temporal, address.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 2**16) or "/" in host or "@" in host:
        raise BadInput("--temporal takes an address. Write HOST:PORT.")
    api_key = os.environ.get(settings.api_key_variable, "").strip() if settings.api_key_variable else None
    if api_key is not None and not (api_key and api_key.isascii() and api_key.isprintable()):
        raise BadInput(f"temporal.api_key_variable names {settings.api_key_variable}, which holds no key. Set it.")
    tls: TLSConfig | bool = False
    if settings.tls or settings.ca_file or settings.certificate or api_key:
        ca, certificate, key = (_read(path, config) for path in (settings.ca_file, settings.certificate, settings.key))
        tls = TLSConfig(server_root_ca_cert=ca, client_cert=certificate, client_private_key=key)
    try:
        async with asyncio.timeout(settings.wait_seconds):
            client = await Client.connect(address, namespace=settings.namespace, api_key=api_key, tls=tls)
        await client.workflow_service.describe_namespace(
            DescribeNamespaceRequest(namespace=settings.namespace), timeout=timedelta(seconds=settings.wait_seconds)
        )
    except (RuntimeError, ValueError, RPCError, TimeoutError) as error:
        raise unusable(address, error) from None
    return client


def unusable(address: str, error: Exception) -> Unavailable:
    cause = str(error).rstrip(".")[:300] or "it did not answer"
    return Unavailable(f"Temporal at {address} cannot be used: {cause}. Check that it is up, and the [temporal] table.")


def _read(path: Path | None, config: Config) -> bytes | None:
    try:
        return read_whole(path) if path else None
    except OSError as error:
        raise BadInput(f"{config.source}: [temporal] names {path}, which cannot be read: {error.strerror}.") from None
