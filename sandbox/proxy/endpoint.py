"""Calls the operator's model endpoint. The real key is added here, and removed from whatever comes back."""

import asyncio
import contextlib
import functools
import random
import ssl
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping

import httpx

from skill_oracle.sandbox.proxy import faults
from skill_oracle.sandbox.proxy.faults import Fault, FaultKind
from skill_oracle.sandbox.spec import Model, Patience
from skill_oracle.v1.trace_pb2 import ModelCall

_TIMEOUT = httpx.Timeout(None, connect=20)
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 1.0, 30.0
# How often a call is tried unless the operator says. A throttled one is tried for as long as `retry_seconds` allows.
_TRIES = 5
_RETRIED = (FaultKind.THROTTLED, FaultKind.PASSING, FaultKind.UNREACHABLE)


@functools.cache
def _trust(ca_file: str) -> ssl.SSLContext:
    """Reading the certificates takes longer than all else that the gateway does for a trial, so it is done once."""
    trust = httpx.create_ssl_context()
    if ca_file:
        trust.load_verify_locations(ca_file)
    return trust


class CallFailed(Exception):
    """A call to the model failed. The message gives the cause, and never holds the key."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(fault.cause)
        self.fault = fault


class EndpointAnswer:
    """The endpoint's response to one try. Its body is read as it arrives."""

    def __init__(self, response: httpx.Response, pieces: AsyncIterator[bytes], start: bytes) -> None:
        self.response, self._pieces, self._start = response, pieces, start

    async def __aiter__(self) -> AsyncIterator[bytes]:
        """Yield the body in pieces. Raises CallFailed if it stalls or breaks off."""
        yield self._start
        async for piece in self._pieces:
            yield piece


class Endpoint:
    """An HTTP client for the model endpoint, which retries temporary failures."""

    def __init__(self, model: Model, patience: Patience, on_throttled: Callable[[], None] = lambda: None) -> None:
        self._model, self._patience, self._on_throttled = model, patience, on_throttled
        self._base = httpx.URL(model.base_url)
        # A pause holds for all of the trial's calls, so that the agent cannot cut it short by asking again.
        self._paused_until = 0.0
        self._keys = [value.split()[-1].encode() for _, value in model.secret_headers]
        self._client: httpx.AsyncClient | None = None

    def _connect(self) -> httpx.AsyncClient:
        if not self._client:
            trust = _trust(self._model.ca_file)
            self._client = httpx.AsyncClient(verify=trust, proxy=self._model.proxy or None, timeout=_TIMEOUT)
        return self._client

    async def post(self, path: str, headers: Mapping[str, str], body: bytes, call: ModelCall) -> EndpointAnswer:
        """Return an answer for the agent, and count the tries in `call`. Raises CallFailed."""
        began = time.monotonic()
        while True:
            await asyncio.sleep(self._paused_until - time.monotonic())
            call.tries += 1
            call.retry_wait_us = int((time.monotonic() - began) * 1e6) if call.tries > 1 else 0
            try:
                return await self.try_once(path, headers, body)
            except CallFailed as error:
                fault = error.fault
            self.count_throttling(fault, call)
            call.retry_wait_us = int((time.monotonic() - began) * 1e6)
            if fault.retry_after and fault.retry_after > max(self._patience.retry_seconds, _LONGEST_PAUSE_SECONDS):
                asked = f"It asks for a pause of {fault.retry_after:.0f} s, which is past the agent's `retry_seconds`."
                fault = Fault(FaultKind.OPERATOR, f"{fault.cause} {asked} Ask again after that.")
            counted = call.tries if self._model.tries else call.tries - call.throttled_tries
            is_spent = (
                counted >= (self._model.tries or _TRIES) or call.retry_wait_us >= self._patience.retry_seconds * 1e6
            )
            if is_spent or fault.kind not in _RETRIED:
                raise CallFailed(Fault(fault.kind, self.blame(fault, call.tries), fault.retry_after))
            self.pause(fault, call.tries)

    def count_throttling(self, fault: Fault, call: ModelCall) -> None:
        call.throttled_tries += fault.kind is FaultKind.THROTTLED
        # A server that queues the calls for which it has no room shows that only by stalling.
        if fault.kind in (FaultKind.THROTTLED, FaultKind.STALLED):
            self._on_throttled()

    def blame(self, fault: Fault, tries: int = 1) -> str:
        """Return a fault's cause as a sentence that names the endpoint."""
        if fault.kind is FaultKind.REFUSED:
            return f"The model endpoint at {self._base.host} refused to answer: {fault.cause}"
        after = f" after {tries} tries" if tries > 1 else ""
        return f"The model endpoint at {self._base.host} failed{after}: {fault.cause}"

    def pause(self, fault: Fault, tries: int) -> None:
        """Hold back the next try. The pause is partly random, so that trials do not all come back at one moment."""
        seconds = min(_FIRST_PAUSE_SECONDS * 2 ** min(tries - 1, 10), _LONGEST_PAUSE_SECONDS) * random.uniform(0.5, 1)
        if fault.retry_after is not None:
            seconds = fault.retry_after + seconds / 20
        self._paused_until = max(self._paused_until, time.monotonic() + seconds)

    async def try_once(self, path: str, headers: Mapping[str, str], body: bytes) -> EndpointAnswer:
        """Send the request, and wait until the reply has begun. Raises CallFailed.

        An error that blames the request is an answer, since the agent may recover from it.
        """
        url = self._base.copy_with(path=self._base.path.rstrip("/") + path)
        sent = {**headers, "content-type": "application/json", **dict(self._model.secret_headers)}
        with self._translating_errors():
            async with asyncio.timeout(self._patience.stall_seconds):
                client = self._connect()
                response = await client.send(client.build_request("POST", url, headers=sent, content=body), stream=True)
        start, pieces = b"", self._pieces(response)
        try:
            # A stream's opening is held back, so that an error in place of its content can still be retried here.
            async for piece in pieces:
                start += piece
                if response.is_success and faults.has_news(piece):
                    break
            fault = self.fault_in(response, start)
            if fault and fault.kind not in (FaultKind.REQUEST, FaultKind.REFUSED):
                raise CallFailed(fault)
            if response.is_success and not faults.has_news(start):
                raise CallFailed(Fault(FaultKind.PASSING, "The reply ended before it had any content."))
        except BaseException:
            await response.aclose()
            raise
        return EndpointAnswer(response, pieces, start)

    def fault_in(self, response: httpx.Response, body: bytes) -> Fault | None:
        if response.is_success:
            return faults.in_reply(body, self._model.name)
        return faults.of_status(response.status_code, response.headers, body, self._model.name)

    async def _pieces(self, response: httpx.Response) -> AsyncIterator[bytes]:
        """Yield the body as it arrives, in whole lines, so that a key is never split and left unredacted."""
        loop, chunks, rest = asyncio.get_running_loop(), response.aiter_bytes(), b""
        deadline = loop.time() + self._patience.stall_seconds
        while True:
            with self._translating_errors():
                async with asyncio.timeout_at(deadline):
                    data = await anext(chunks, None)
            if data is None:
                break
            lines, newline, rest = (rest + data).rpartition(b"\n")
            if faults.has_news(lines):
                deadline = loop.time() + self._patience.stall_seconds
            if newline:
                yield self.scrubbed(lines + newline)
        if rest:
            yield self.scrubbed(rest)

    @contextlib.contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except TimeoutError:
            silence = f"It stalled for {self._patience.stall_seconds:g} s."
            cause = f"{silence} If the model is that slow, raise the agent's `stall_seconds`."
            raise CallFailed(Fault(FaultKind.STALLED, cause)) from None
        except (httpx.HTTPError, ssl.SSLError) as error:
            cause = self.scrubbed(f"{type(error).__name__}: {error}".encode()).decode()
            if "CERTIFICATE_VERIFY_FAILED" in cause:
                fault = Fault(FaultKind.OPERATOR, f"{cause} Name its CA as network.ca_file in the config.")
            elif isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError):
                fault = Fault(FaultKind.UNREACHABLE, f"{cause.rstrip('. ')}. Check `base_url` and network.proxy.")
            else:
                fault = Fault(FaultKind.PASSING, cause)
            raise CallFailed(fault) from None

    def scrubbed(self, data: bytes) -> bytes:
        # Short keys are left alone. Local servers accept a placeholder such as `none`, which a reply may well contain.
        for key in (key for key in self._keys if len(key) >= 12):
            data = data.replace(key, b"<key>")
        return data

    async def close(self) -> None:
        if self._client:
            await self._client.aclose()
