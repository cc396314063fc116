"""Calls the operator's model endpoint. The real key is added here, and removed from whatever comes back."""

import asyncio
import contextlib
import random
import ssl
from collections.abc import AsyncIterator, Mapping

import httpx

from skill_oracle.sandbox.spec import Model

_FORWARDED = ("accept", "anthropic-beta", "anthropic-version", "openai-beta", "user-agent", "x-app")
# The trial's own timeout bounds a slow reply.
_TIMEOUT = httpx.Timeout(None, connect=30)
_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 1.0, 30.0
# These statuses blame the request and not the endpoint, so the agent may recover, for example with a shorter
# conversation.
_AGENTS_FAULT = (400, 413, 422)


class EndpointDown(Exception):
    """The model endpoint failed. The message gives the cause, and never holds the key."""


class Endpoint:
    """An HTTP client for the model endpoint, which retries temporary failures."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._keys = [value.split()[-1].encode() for _, value in model.secret_headers]
        self._client: httpx.AsyncClient | None = None

    def _connect(self) -> httpx.AsyncClient:
        if not self._client:
            trust = httpx.create_ssl_context()
            if self._model.ca_file:
                trust.load_verify_locations(self._model.ca_file)
            self._client = httpx.AsyncClient(verify=trust, proxy=self._model.proxy or None, timeout=_TIMEOUT)
        return self._client

    async def post(self, path: str, headers: Mapping[str, str], body: bytes) -> tuple[httpx.Response, int]:
        """Return the response, its body still unread, and the tries that it took. Raises EndpointDown."""
        base = httpx.URL(self._model.base_url)
        url = base.copy_with(path=base.path.rstrip("/") + path)
        sent = {name: headers[name] for name in _FORWARDED if name in headers}
        sent |= {"content-type": "application/json", **dict(self._model.secret_headers)}
        tries = 0
        while True:
            tries += 1
            wait = _FIRST_WAIT_SECONDS * 2 ** (tries - 1) * random.uniform(0.5, 1)
            try:
                client = self._connect()
                response = await client.send(client.build_request("POST", url, headers=sent, content=body), stream=True)
                if response.is_success or response.status_code in _AGENTS_FAULT:
                    return response, tries
                cause = self.complaint(response.status_code, await response.aread())
                temporary = response.status_code in (408, 429) or response.is_server_error
                with contextlib.suppress(KeyError, ValueError):
                    wait = max(0.0, float(response.headers["retry-after"]))
            except (httpx.HTTPError, ssl.SSLError) as error:
                cause = self.scrubbed(f"{type(error).__name__}: {error}".encode()).decode()
                temporary = "CERTIFICATE_VERIFY_FAILED" not in cause
                cause += "" if temporary else " Name its CA as network.ca_file in the config."
            if not temporary or tries >= self._model.tries:
                after = f" after {tries} tries" if tries > 1 else ""
                raise EndpointDown(f"The model endpoint at {base.host} failed{after}: {cause}")
            await asyncio.sleep(min(wait, _LONGEST_WAIT_SECONDS))

    async def pieces(self, response: httpx.Response) -> AsyncIterator[bytes]:
        """Yield the body as it arrives, in whole lines, so that a key is never split and left unredacted."""
        rest = b""
        async for data in response.aiter_bytes():
            lines, newline, rest = (rest + data).rpartition(b"\n")
            if newline:
                yield self.scrubbed(lines + newline)
        if rest:
            yield self.scrubbed(rest)

    def complaint(self, status: int, body: bytes) -> str:
        # Providers quote parts of a key that they refuse.
        if status in (401, 403):
            return f"HTTP {status}. Check the key, and that it may use the model {self._model.name}."
        return f"HTTP {status} {' '.join(self.scrubbed(body).decode(errors='replace').split())[:200]}".strip()

    def scrubbed(self, data: bytes) -> bytes:
        # Short keys are left alone. Local servers accept a placeholder such as `none`, which a reply may well contain.
        for key in (key for key in self._keys if len(key) >= 12):
            data = data.replace(key, b"<key>")
        return data

    async def close(self) -> None:
        if self._client:
            await self._client.aclose()
