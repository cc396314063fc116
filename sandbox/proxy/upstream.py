"""Passes a request on to a host of `network.upstream`, through the operator's proxy and trusting the operator's CA."""

import base64
import functools
import os
import ssl
import tempfile
import urllib.request
from pathlib import Path
from urllib.parse import unquote, urlsplit

import certifi
from mitmproxy import http

from skill_oracle.sandbox.outbound import Outbound
from skill_oracle.sandbox.packages.client import without_passwords
from skill_oracle.sandbox.spec import Route


@functools.cache
def trusted_cas(ca_file: str) -> str:
    """Return a path to a bundle of the usual CAs and the operator's.

    The file is already unlinked, and lasts as long as the process.
    """
    with tempfile.TemporaryFile() as bundle:
        for path in filter(None, (os.environ.get("SSL_CERT_FILE") or certifi.where(), ca_file)):
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(path)
            bundle.write(Path(path).read_bytes() + b"\n")
        return f"/proc/self/fd/{os.dup(bundle.fileno())}"


class Upstream:
    """Forwards the requests of one connection, and lists the addresses that mitmproxy may connect to for them."""

    def __init__(self, outbound: Outbound) -> None:
        self._outbound = outbound
        self._authorization = ""
        self.permitted: set[tuple[str, int]] = set()

    def send_on(self, flow: http.HTTPFlow, route: Route) -> None:
        request = flow.request
        if route.to:
            target = urlsplit(route.to)
            request.scheme, request.host = target.scheme, target.hostname or ""
            request.port = target.port or (443 if target.scheme == "https" else 80)
        flow.server_conn.sni = request.host
        if not (url := self._proxy(request)):
            self.permitted.add((request.host, request.port))
            return
        proxy = urlsplit(url if "://" in url else f"http://{url}")
        address = proxy.hostname or "", proxy.port or (443 if proxy.scheme == "https" else 80)
        if proxy.username:
            secret = unquote(f"{proxy.username}:{proxy.password or ''}").encode()
            self._authorization = f"Basic {base64.b64encode(secret).decode()}"
        self.permitted.add(address)
        # Even plain HTTP is tunnelled, so that the operator's proxy does not read the trial's requests, and they never
        # hold that proxy's password.
        flow.server_conn.via = ("https" if proxy.scheme == "https" else "http", address)

    def _proxy(self, request: http.Request) -> str:
        if urllib.request.proxy_bypass(request.host):
            return ""
        return self._outbound.proxy or urllib.request.getproxies().get(request.scheme, "")

    def authorize(self, connect: http.Request) -> None:
        if self._authorization:
            connect.headers["Proxy-Authorization"] = self._authorization


def failure(host: str, cause: str) -> str:
    remedy = "Check that this machine reaches it, or set network.proxy in the config."
    if "certificate" in cause.lower():
        remedy = "If it has a private CA, name that as network.ca_file in the config."
    return f"The upstream host {host} could not be reached: {without_passwords(cause).rstrip('.')}. {remedy}"
