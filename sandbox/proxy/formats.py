"""Parses the three wire formats in which agents talk to their models. This module does no I/O."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from skill_oracle.sandbox.spec import WireFormat
from skill_oracle.v1.trace_pb2 import ToolCall

Json = dict[str, Any]

# This maps each path that a trial may request to the path that is added to the base URL. The first path of each format
# is the one that asks the model for a reply.
PATHS: dict[WireFormat, dict[str, str]] = {
    "anthropic": {"/v1/messages": "/v1/messages", "/v1/messages/count_tokens": "/v1/messages/count_tokens"},
    "openai-responses": {"/v1/responses": "/responses"},
    "openai-chat": {"/v1/chat/completions": "/chat/completions"},
}


@dataclass
class Reply:
    """A model's reply, in the same shape for every wire format."""

    text: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)
    # This includes the tokens that were read from the provider's prompt cache, and those written to it.
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    long_cache_write_tokens: int = 0
    complete: bool = False


def _walk(value: object) -> Iterator[object]:
    todo = [value]
    while todo:
        yield (value := todo.pop())
        todo += reversed(value.values() if isinstance(value, dict) else value if isinstance(value, list) else ())


def carries(request: Json, passages: Sequence[str]) -> bool:
    """Whether the request's text has every passage, in order and however it is spaced."""
    text, at = "".join("".join(value.split()) for value in _walk(request) if isinstance(value, str)), 0
    for passage in passages:
        if (at := text.find("".join(passage.split()), at)) < 0:
            return False
    return bool(passages)


def latest_user_turn(request: Json) -> Json:
    """Return the part of a request that the user has added since the model last spoke, without any tool's results."""
    messages = request.get("messages") or request.get("input")
    turn: list[object] = []
    for message in (one for one in messages if isinstance(one, dict)) if isinstance(messages, list) else ():
        if message.get("role") == "assistant" or str(message.get("type")).endswith("_call"):
            turn = []
        elif message.get("role") == "user":
            parts = content if isinstance(content := message.get("content"), list) else [{"text": content}]
            turn += [part.get("text") for part in parts if isinstance(part, dict)]
    return {"texts": turn}


def tool_results(request: Json) -> Iterator[tuple[str, str]]:
    """Yield the id and the result's text for each tool call that the request answers."""
    for part in (value for value in _walk(request) if isinstance(value, dict)):
        if part.get("type") == "tool_result" or part.get("role") == "tool":
            yield str(part.get("tool_use_id") or part.get("tool_call_id")), _text(part.get("content"))
        elif str(part.get("type")).endswith("_call_output"):
            yield str(part.get("call_id")), _text(part.get("output"))


def _text(content: object) -> str:
    if isinstance(content, str):
        return content
    return "".join(part["text"] for part in _walk(content) if isinstance(part, dict) and type(part.get("text")) is str)


def read_reply(body: bytes, wire_format: WireFormat) -> Reply:
    """Parse a reply from one JSON object or from server-sent events. An unreadable reply is marked incomplete."""
    reply = Reply()
    try:
        if body.lstrip().startswith(b"{"):
            messages = [json.loads(body)]
        else:
            lines = (line[5:].strip() for line in body.splitlines() if line.startswith(b"data:"))
            messages = [json.loads(line) for line in lines if line not in (b"", b"[DONE]")]
        _READERS[wire_format](messages, reply)
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        reply.complete = False
    return reply


def whole_text(text: str) -> str:
    """Replace lone surrogates, which JSON can hold but protobuf refuses."""
    return text.encode(errors="replace").decode()


def _call(identifier: object, name: object, arguments: object) -> ToolCall:
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return ToolCall(id=whole_text(str(identifier)), name=whole_text(str(name)), arguments=whole_text(text))


def _anthropic(messages: list[Json], reply: Reply) -> None:
    blocks: dict[int, Json] = {}
    usage: Json = {}
    for message in messages:
        kind, whole = message.get("type"), message.get("message", message)
        usage |= {name: count for name, count in (whole.get("usage") or {}).items() if count}
        if kind in ("message", "message_start"):
            blocks |= enumerate(whole.get("content") or ())
        elif kind == "content_block_start":
            blocks[message["index"]] = message["content_block"]
        elif kind == "content_block_delta":
            block = blocks[message["index"]]
            for name in ("text", "partial_json"):
                block[name] = block.get(name, "") + message["delta"].get(name, "")
        reply.complete |= kind in ("message", "message_stop")
    for block in blocks.values():
        if block["type"] == "tool_use":
            reply.tool_calls.append(_call(block["id"], block["name"], block.get("partial_json") or block["input"]))
        reply.text += block.get("text", "")
    inputs = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
    reply.input_tokens = sum(int(usage.get(name, 0)) for name in inputs)
    reply.output_tokens = int(usage.get("output_tokens", 0))
    reply.cache_read_tokens = int(usage.get("cache_read_input_tokens", 0))
    reply.cache_write_tokens = int(usage.get("cache_creation_input_tokens", 0))
    reply.long_cache_write_tokens = int(usage.get("cache_creation", {}).get("ephemeral_1h_input_tokens") or 0)


def _openai_usage(usage: Json, input_name: str, output_name: str, reply: Reply) -> None:
    """Read the counts of either OpenAI format, with those that DeepSeek and LiteLLM's proxy add to them."""
    details = usage.get(f"{input_name}_details") or {}
    reply.input_tokens, reply.output_tokens = int(usage.get(input_name) or 0), int(usage.get(output_name) or 0)
    reply.cache_read_tokens = int(details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or 0)
    reply.cache_write_tokens = int(details.get("cache_write_tokens") or usage.get("cache_creation_input_tokens") or 0)


def _responses(messages: list[Json], reply: Reply) -> None:
    items = [message["item"] for message in messages if message.get("type") == "response.output_item.done"]
    for message in messages:
        if message.get("type") in ("response.completed", "response.incomplete") or "output" in message:
            whole = message.get("response", message)
            items = items or whole.get("output") or []
            _openai_usage(whole.get("usage") or {}, "input_tokens", "output_tokens", reply)
            reply.complete = not whole.get("error")
    for item in items:
        if item["type"] == "message":
            reply.text += _text(item.get("content"))
        elif item["type"].endswith("_call"):
            arguments = item.get("arguments") or item.get("input") or item.get("action") or ""
            reply.tool_calls.append(_call(item.get("call_id"), item.get("name", item["type"]), arguments))


def _chat(messages: list[Json], reply: Reply) -> None:
    calls: dict[int, Json] = {}
    for message in messages:
        if usage := message.get("usage"):
            _openai_usage(usage, "prompt_tokens", "completion_tokens", reply)
        for choice in (message.get("choices") or [])[:1]:
            part = choice.get("message") or choice.get("delta") or {}
            reply.text += _text(part.get("content"))
            for at, piece in enumerate(part.get("tool_calls") or ()):
                call = calls.setdefault(piece.get("index", at), {"id": piece.get("id"), "name": "", "arguments": ""})
                for name in ("name", "arguments"):
                    call[name] += (piece.get("function") or {}).get(name) or ""
            reply.complete |= "message" in choice or choice.get("finish_reason") not in (None, "error")
    reply.tool_calls += [_call(*call.values()) for call in calls.values()]


_READERS: dict[WireFormat, Callable[[list[Json], Reply], None]] = {
    "anthropic": _anthropic,
    "openai-responses": _responses,
    "openai-chat": _chat,
}
