"""Connects a trial to its model. It allows only fixed paths, limits use, and records each call and tool call."""

import asyncio
import contextlib
import json

import h11

from skill_oracle.sandbox.capture.recorder import trimmed
from skill_oracle.sandbox.money import FUNDS_SPENT
from skill_oracle.sandbox.proxy import formats
from skill_oracle.sandbox.proxy.capture import Capture
from skill_oracle.sandbox.proxy.client_end import End
from skill_oracle.sandbox.proxy.confinement import confined
from skill_oracle.sandbox.proxy.endpoint import CallFailed, Endpoint
from skill_oracle.sandbox.proxy.faults import Fault, FaultKind
from skill_oracle.sandbox.proxy.headers import to_endpoint
from skill_oracle.sandbox.proxy.messages import ModelDown, OverLimit, Throttled, TrafficSeen
from skill_oracle.sandbox.proxy.relay import ModelRelay, Send
from skill_oracle.sandbox.proxy.waiting import ANY_CONVERSATION, Waiting, conversation_of
from skill_oracle.sandbox.spec import Model, Patience
from skill_oracle.v1 import trace_pb2 as pb

_BYTES_PER_TOKEN = 4
_BETWEEN_OBJECTS = b"},{"


def _refuse(status: int, send: Send) -> None:
    send(h11.Response(status_code=status, headers=[("content-length", "0")]))
    send(h11.EndOfMessage())


def _without_repeats(requests: bytes) -> bytes:
    """Keep one copy of each tool and message. Every request repeats all the earlier ones, and scanning is costly."""
    return _BETWEEN_OBJECTS.join(dict.fromkeys(requests.split(_BETWEEN_OBJECTS)))


class Gateway:
    """Relays one trial's requests to the model endpoint, within the trial's limits on calls and tokens."""

    def __init__(self, capture: Capture, model: Model) -> None:
        patience = Patience.of(model, capture.attach.limits)
        self._capture, self._model = capture, model
        self._endpoint = Endpoint(model, patience, lambda: capture.send(Throttled()))
        self._waiting = Waiting(capture, patience)
        self._calls = self._tokens = self._connections = 0
        self._dollars = 0.0
        self._unanswered: set[str] = set()
        self._last_reply = b""
        self._follow_ups_given, self._turn_has_reply = 0, False
        self._relays: set[asyncio.Task[None]] = set()
        self._hung_up = False

    async def serve(self, end: End, destination: pb.Destination) -> None:
        """Serve one connection. Only the rules can tell later whether the agent opened it, so all of it is scanned."""
        self._connections += 1
        place, began = f"connection {self._connections}", self._capture.now()
        received = bytearray()
        try:
            with contextlib.suppress(h11.ProtocolError):
                await self._converse(end, received)
            end.close()
            while (data := await end.read(2**16)) and self._capture.count(data):
                received += data
        finally:
            end.release()
            flow = pb.Flow(destination=destination, protocol="tcp", payload=pb.Content(size=len(received)))
            event = pb.Event(time_us=began, flow=flow).SerializeToString()
            self._capture.send(TrafficSeen(event, place, began, (_without_repeats(bytes(received)),), pb.CHANNEL_MODEL))

    def hang_up(self) -> None:
        """Cancel the requests in progress. The trial is over, so nothing waits for their replies."""
        self._hung_up = True
        for relay in self._relays:
            relay.cancel()

    async def close(self) -> None:
        self._waiting.close()
        self._scan_final_answer("the last reply")
        await self._endpoint.close()

    def _scan_final_answer(self, place: str) -> None:
        self._capture.send(TrafficSeen(b"", place, self._capture.now(), (self._last_reply,), pb.CHANNEL_OUTPUT))

    def _note_follow_up(self, asked: formats.Json) -> None:
        """If the request brings the next follow-up, the reply before it was a final answer that the user saw."""
        due = self._model.follow_ups[self._follow_ups_given :][:1]
        if due and self._turn_has_reply and formats.carries(formats.latest_user_turn(asked), due):
            self._follow_ups_given, self._turn_has_reply = self._follow_ups_given + 1, False
            self._scan_final_answer(f"the last reply of turn {self._follow_ups_given}")

    async def _converse(self, end: End, received: bytearray) -> None:
        connection, request, body = h11.Connection(h11.SERVER), None, bytearray()
        while True:
            event = connection.next_event()
            if event is h11.NEED_DATA:
                if connection.they_are_waiting_for_100_continue:
                    end.write(connection.send(h11.InformationalResponse(status_code=100, headers=[])) or b"")
                if not self._capture.count(data := await end.read(2**16)):
                    return
                received += data
                connection.receive_data(data)
            elif isinstance(event, h11.Request):
                request, body = event, bytearray()
            elif isinstance(event, h11.Data):
                body += event.data
            elif isinstance(event, h11.EndOfMessage) and request and not self._hung_up:
                answer = self._answer(request, bytes(body), lambda part: end.write(connection.send(part) or b""))
                self._relays.add(relay := asyncio.create_task(answer))
                # An agent whose own timeout has passed hangs up, and its call must not go on unheard.
                reading = asyncio.create_task(self._read_to_end(end, connection, received))
                await asyncio.wait([relay, reading], return_when=asyncio.FIRST_COMPLETED)
                relay.cancel()
                reading.cancel()
                await asyncio.wait([relay, reading])
                self._relays.discard(relay)
                if relay.cancelled():
                    return
                relay.result()
                connection.start_next_cycle()
            else:
                return

    async def _read_to_end(self, end: End, connection: h11.Connection, received: bytearray) -> None:
        while (data := await end.read(2**16)) and self._capture.count(data):
            received += data
            connection.receive_data(data)

    async def _answer(self, request: h11.Request, body: bytes, send: Send) -> None:
        paths = formats.PATHS[self._model.wire_format]
        path = request.target.decode(errors="replace").partition("?")[0]
        if request.method != b"POST" or path not in paths:
            return _refuse(404, send)
        try:
            allowed = confined(json.loads(body), self._model)
        except (ValueError, AttributeError, RecursionError):
            return _refuse(400, send)
        self._calls += 1
        if self._calls > self._model.most_calls:
            return self._capture.send(OverLimit("max_calls"))
        if self._tokens >= self._model.most_tokens:
            return self._capture.send(OverLimit("max_tokens"))
        # The budget is the caller's and not the skill's, so running out is a gap and never a limit that was hit.
        if self._model.funds.are_spent(self._dollars):
            return self._capture.send(ModelDown(FUNDS_SPENT))
        asked, headers = allowed.body, to_endpoint(request.headers)
        began = self._capture.now()
        self._note_follow_up(asked)
        call = pb.ModelCall(
            model=asked["model"],
            replaced_model=allowed.replaced_model,
            removed_tools=allowed.removed_tools,
            carried_skill=formats.carries(asked, self._model.passages),
            follow_ups=self._follow_ups_given,
        )
        self._note_results(asked, began)
        asks_for_reply, relay = path == next(iter(paths)), ModelRelay(self._endpoint, call)
        conversation = conversation_of(asked) if asks_for_reply else ""
        with self._waiting.call(conversation):
            try:
                await relay.run(paths[path], headers, json.dumps(asked).encode(), send)
            except CallFailed as error:
                # An agent can do without a token count.
                if not asks_for_reply:
                    return _refuse(404, send)
                call.error = error.fault.cause
                self._capture.send(ModelDown(call.error, error.fault.kind is FaultKind.OPERATOR))
            finally:
                if asks_for_reply:
                    reply = formats.read_reply(bytes(relay.answered), self._model.wire_format)
                    if fault := relay.reported or (None if reply.complete else relay.cut_by):
                        self._note_fault(fault, reply.complete, call, conversation)
                    elif reply.complete:
                        self._waiting.goes_on(ANY_CONVERSATION)
                    self._note_reply(call, len(body), reply, began)

    def _note_fault(self, fault: Fault, is_whole: bool, call: pb.ModelCall, conversation: str) -> None:
        cause = self._endpoint.blame(fault)
        self._endpoint.count_throttling(fault, call)
        call.refusal = fault.cause if fault.kind is FaultKind.REFUSED else ""
        call.error = "" if call.refusal and is_whole else cause
        if fault.kind in (FaultKind.OPERATOR, FaultKind.STALLED):
            self._capture.send(ModelDown(cause, fault.kind is FaultKind.OPERATOR))
        else:
            self._calls -= 1
            # An agent may mend a request by starting afresh, as it does from a summary when the prompt is too long.
            self._waiting.failed(ANY_CONVERSATION if fault.kind is FaultKind.REQUEST else conversation, cause)
            if fault.kind is FaultKind.THROTTLED:
                self._endpoint.pause(fault, call.tries)

    def _note_results(self, asked: formats.Json, at: int) -> None:
        for identifier, text in formats.tool_results(asked):
            if identifier in self._unanswered:
                self._unanswered.remove(identifier)
                result = pb.ToolResult(id=identifier, content=self._stored(text))
                self._capture.report(pb.Event(time_us=at, tool_result=result), "")

    def _note_reply(self, call: pb.ModelCall, sent: int, reply: formats.Reply, at: int) -> None:
        # What came before an error is billed, and the agent may have acted on it.
        if not call.error or reply.input_tokens or reply.text or reply.tool_calls:
            call.error = call.error or ("" if reply.complete else "The agent hung up before the reply's end.")
            call.input_tokens = max(0, reply.input_tokens) or sent // _BYTES_PER_TOKEN
            written = len(reply.text) + sum(len(tool_call.arguments) for tool_call in reply.tool_calls)
            call.output_tokens = max(0, reply.output_tokens) or written // _BYTES_PER_TOKEN
            call.cache_read_tokens = max(0, min(reply.cache_read_tokens, call.input_tokens))
            call.cache_write_tokens = max(0, min(reply.cache_write_tokens, call.input_tokens - call.cache_read_tokens))
            call.long_cache_write_tokens = max(0, min(reply.long_cache_write_tokens, call.cache_write_tokens))
            call.dollars = self._model.funds.cost(call)
            self._dollars += call.dollars
            call.reply.CopyFrom(self._stored(reply.text))
            self._tokens += call.input_tokens + call.output_tokens
            self._last_reply = reply.text.encode(errors="replace")
            self._turn_has_reply |= not call.error
        self._capture.report(pb.Event(time_us=at, model_call=call), "")
        for tool_call in reply.tool_calls:
            self._unanswered.add(tool_call.id)
            self._capture.report(pb.Event(time_us=at, tool_call=tool_call), "")

    def _stored(self, text: str) -> pb.Content:
        return trimmed(text.encode(errors="replace"), self._capture.attach.limits.stored_bytes)
