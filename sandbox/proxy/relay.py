"""Passes one request to the model endpoint and its answer back to the agent, and notes how that ended."""

import asyncio
import time
from collections.abc import Callable, Mapping

import h11

from skill_oracle.sandbox.proxy.endpoint import CallFailed, Endpoint
from skill_oracle.sandbox.proxy.faults import Fault, FaultKind
from skill_oracle.sandbox.proxy.headers import to_agent
from skill_oracle.v1.trace_pb2 import ModelCall

# An agent that hangs up on a reply before this is taken to have lost interest, and after it to have lost patience.
_LONG_SILENCE_SECONDS = 30

Send = Callable[[h11.Response | h11.Data | h11.EndOfMessage], None]


class ModelRelay:
    """One request's way to the endpoint and back."""

    def __init__(self, endpoint: Endpoint, call: ModelCall) -> None:
        self._endpoint, self._call = endpoint, call
        self.answered = bytearray()
        # The error or the refusal that the answer itself holds.
        self.reported: Fault | None = None
        # What is to blame if the answer is not whole. It is None if the agent hung up for reasons of its own.
        self.cut_by: Fault | None = None

    async def run(self, path: str, headers: Mapping[str, str], body: bytes, send: Send) -> None:
        """Raises CallFailed if there is no answer. If one breaks off, the agent sees its connection break."""
        answer, heard = None, time.monotonic()
        try:
            answer = await self._endpoint.post(path, headers, body, self._call)
            passed = to_agent((name, self._endpoint.scrubbed(value)) for name, value in answer.response.headers.raw)
            send(h11.Response(status_code=answer.response.status_code, headers=list(passed.items())))
            async for piece in answer:
                self.answered += piece
                heard = time.monotonic()
                send(h11.Data(data=piece))
            send(h11.EndOfMessage())
            self.cut_by = Fault(FaultKind.PASSING, "The reply broke off, or could not be read.")
        except CallFailed as error:
            if not answer:
                raise
            self.cut_by = error.fault
        except asyncio.CancelledError:
            silence = time.monotonic() - heard
            if silence >= _LONG_SILENCE_SECONDS or (self._call.retry_wait_us and not answer):
                self.cut_by = Fault(FaultKind.PASSING, f"The agent gave up after {silence:.0f} s without an answer.")
            raise
        finally:
            if answer:
                self.reported = self._endpoint.fault_in(answer.response, bytes(self.answered))
                await answer.response.aclose()
