"""Checks a model's key, name and endpoint with one cheap call, so that no trial is spent on finding them wrong."""

import asyncio
import contextlib
import dataclasses
import json
from collections.abc import Awaitable, Callable

from skill_oracle.proto.errors import Unavailable
from skill_oracle.sandbox.proxy import formats
from skill_oracle.sandbox.proxy.faults import Fault, FaultKind
from skill_oracle.sandbox.spec import Model, Patience, WireFormat
from skill_oracle.v1.trace_pb2 import ModelCall

_STALL_SECONDS = 15
_HEADERS = {"user-agent": "skill-oracle-check", "anthropic-version": "2023-06-01"}
_QUESTION = [{"role": "user", "content": "Say OK."}]
# A request for a reply is the only one that every gateway serves, and the only one that shows a spent quota.
_REQUESTS: dict[WireFormat, formats.Json] = {
    "anthropic": {"messages": _QUESTION, "max_tokens": 1},
    "openai-chat": {"messages": _QUESTION, "max_completion_tokens": 16},
    "openai-responses": {"input": _QUESTION, "max_output_tokens": 16, "store": False},
}

# This is given a call with the tokens that the endpoint reported for it.
Pay = Callable[[ModelCall], Awaitable[None]]


class ModelUnusable(Unavailable):
    """No call to the model can succeed until the operator acts, so no further trial is started."""


async def ask(model: Model, pay: Pay | None = None) -> Fault | None:
    """Make the cheap call, and return its fault. An endpoint that only dislikes the request has passed."""
    # The import is slow, and a verdict from stored trials never needs it.
    from skill_oracle.sandbox.proxy.endpoint import CallFailed, Endpoint

    path = next(iter(formats.PATHS[model.wire_format].values()))
    body = json.dumps({"model": model.name, **_REQUESTS[model.wire_format]}).encode()
    patience = Patience(model.retry_seconds, min(model.stall_seconds or _STALL_SECONDS, _STALL_SECONDS))
    endpoint = Endpoint(dataclasses.replace(model, tries=1), patience)
    try:
        answer = await endpoint.post(path, _HEADERS, body, ModelCall())
        async with contextlib.aclosing(answer.response):
            reply = formats.read_reply(b"".join([piece async for piece in answer]), model.wire_format)
    except CallFailed as error:
        return error.fault
    finally:
        await endpoint.close()
    if pay:
        tokens_in, tokens_out = max(0, reply.input_tokens), max(0, reply.output_tokens)
        await pay(ModelCall(model=model.name, input_tokens=tokens_in, output_tokens=tokens_out))
    if answer.response.is_success and "html" in answer.response.headers.get("content-type", ""):
        cause = "It answered with a web page. Check `base_url`."
        return Fault(FaultKind.OPERATOR, endpoint.blame(Fault(FaultKind.OPERATOR, cause)))
    return None


class ModelCheck:
    """Checks each model once for all of an oracle's requests, and again after it has failed."""

    def __init__(self) -> None:
        self._checks: dict[object, asyncio.Task[Fault | None]] = {}

    def is_due(self, model: Model) -> bool:
        return _name(model) not in self._checks

    async def require(self, model: Model, runs_here: bool, pay: Pay) -> None:
        """Raises ModelUnusable. A fault that may pass is left to the trials, which wait it out.

        If the trials do not run here, the endpoint need not be reachable from here. Whoever starts a check pays.
        """
        name = _name(model)
        if name not in self._checks:
            self._checks[name] = asyncio.create_task(_check(model, pay))
        try:
            fault = await asyncio.shield(self._checks[name])
        except Unavailable:
            # The store could not record the cost. That must not fail the requests that come once it is mended.
            self.forget(model)
            raise
        if fault and (fault.kind is FaultKind.OPERATOR or (fault.kind is FaultKind.UNREACHABLE and runs_here)):
            self.forget(model)
            raise ModelUnusable(fault.cause)

    def forget(self, model: Model) -> None:
        self._checks.pop(_name(model), None)


async def _check(model: Model, pay: Pay) -> Fault | None:
    fault = await ask(model, pay)
    # One lost connection does not show that the endpoint is wrong.
    if fault and fault.kind is FaultKind.UNREACHABLE:
        await asyncio.sleep(1)
        return await ask(model, pay)
    # The pause holds for the trials too.
    await asyncio.sleep((fault and fault.retry_after) or 0)
    return fault


def _name(model: Model) -> object:
    return model.wire_format, model.name, model.base_url, model.secret_headers
