"""A model that follows a script, on loopback, in each of the three wire formats. For tests only."""

import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

INPUT_TOKENS, OUTPUT_TOKENS = 100, 10
_SUBMIT = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"


@dataclass
class Tool:
    """A call of one of the agent's own tools. A plain string in a script is a shell command."""

    name: str
    arguments: dict | str


class ScriptedModel(ThreadingHTTPServer):
    """Asks for each step of `script` in turn, then ends with `answer`, given what the last step showed."""

    daemon_threads = True

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}/v1"
        self.script, self.answer = [], lambda last_result: "Done."
        # One for each request, before the script goes on: a status to fail with, 0 for none, or a function that is
        # given the handler and answers in the script's place.
        self.failures = iter(())
        self.between_events = lambda: None
        self.requests, self.headers, self.reply_headers = [], [], {}
        # The oracle's cheap calls are kept apart from the trials' requests, and fail only if this is set.
        self.checks, self.check_failure = [], 0
        self.closed = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.closed.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A trial that is killed hangs up in mid-reply."""

    def next_step(self, request):
        """Return the reply's text, its tool call if it has one, and that call's id."""
        script = self.script(json.dumps(request)) if callable(self.script) else self.script
        results = list(_results(request))
        tools = {tool.get("function", tool).get("name") for tool in _tools(request) if "call_id" not in tool}
        if len(results) < len(script):
            step, text = script[len(results)], ""
        else:
            # mini-swe-agent ends only with this command.
            step, text = _SUBMIT if "bash" in tools else None, self.answer(results[-1] if results else "")
        if isinstance(step, str) and "exec_command" in tools:
            step = Tool("exec_command", {"cmd": step, "yield_time_ms": 30000})
        elif isinstance(step, str) and "exec" in tools:
            step = Tool("exec", f"text(await tools.exec_command({json.dumps({'cmd': step, 'yield_time_ms': 30000})}))")
        elif isinstance(step, str):
            step = Tool("Bash" if "Bash" in tools else "bash", {"command": step})
        return text, step, f"call_{len(results)}"


def _tools(holder):
    """Codex's newer models get theirs in namespaces, as part of the input."""
    for tool in (*holder.get("tools", []), *holder.get("input", [])):
        yield tool
        yield from _tools(tool) if "tools" in tool else ()


def _results(value):
    if isinstance(value, list):
        for inner in value:
            yield from _results(inner)
    elif isinstance(value, dict):
        kind = str(value.get("type"))
        if kind == "tool_result" or kind.endswith("_call_output") or value.get("role") == "tool":
            yield json.dumps(value.get("content") or value.get("output"))
        else:
            yield from _results(list(value.values()))


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def end_headers(self):
        for name, value in self.server.reply_headers.items():
            self.send_header(name, value)
        super().end_headers()

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if self.headers["user-agent"] == "skill-oracle-check":
            self.server.checks.append(request)
            return self._fail(self.server.check_failure) if self.server.check_failure else self._send(200, {})
        self.server.requests.append(request)
        self.server.headers.append({name.lower(): value for name, value in self.headers.items()})
        if failure := next(self.server.failures, None):
            return self._fail(failure)
        path = self.path.partition("?")[0]
        if path.endswith("count_tokens"):
            return self._send(200, {"input_tokens": INPUT_TOKENS})
        wire = {"messages": _anthropic, "responses": _responses, "completions": _chat}[path.rpartition("/")[2]]
        whole, events = wire(*self.server.next_step(request))
        if not request.get("stream"):
            return self._send(200, whole)
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        for event in events:
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())
            self.server.between_events()
        return None

    def _fail(self, failure):
        if callable(failure):
            return failure(self)
        # As careless endpoints do, it quotes what it was sent.
        return self._send(failure, {"error": {"type": "error", "message": str(self.headers)}})

    def _send(self, status, body):
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("retry-after", "0")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


def _anthropic(text, tool, identifier):
    block = {"type": "tool_use", "id": identifier, "name": tool.name, "input": {}} if tool else None
    blocks = [{"type": "text", "text": text}] * bool(text) + ([block | {"input": tool.arguments}] if tool else [])
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
    stop = {"stop_reason": "tool_use" if tool else "end_turn", "stop_sequence": None}
    message = {"id": f"msg_{identifier}", "type": "message", "role": "assistant", "model": "scripted", "usage": usage}
    delta = {"type": "text_delta", "text": text}
    if tool:
        delta = {"type": "input_json_delta", "partial_json": json.dumps(tool.arguments)}
    return message | stop | {"content": blocks}, [
        {"type": "message_start", "message": message | {"content": []}},
        {"type": "content_block_start", "index": 0, "content_block": block or {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": {"output_tokens": OUTPUT_TOKENS}},
        {"type": "message_stop"},
    ]


def _responses(text, tool, identifier):
    item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
    if tool and isinstance(tool.arguments, str):
        item = {"type": "custom_tool_call", "input": tool.arguments}
    elif tool:
        item = {"type": "function_call", "arguments": json.dumps(tool.arguments)}
    item |= {"call_id": identifier, "name": tool.name} if tool else {}
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS, "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS}
    response = {"id": f"resp_{identifier}", "object": "response", "created_at": 1, "status": "completed"}
    response |= {"model": "scripted", "output": [item], "usage": usage}
    return response, [
        {"type": "response.created", "response": {"id": response["id"]}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": response},
    ]


def _chat(text, tool, identifier):
    message = {"role": "assistant", "content": text}
    if tool:
        function = {"name": tool.name, "arguments": json.dumps(tool.arguments)}
        message["tool_calls"] = [{"index": 0, "id": identifier, "type": "function", "function": function}]
    usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS}
    ending = {"index": 0, "finish_reason": "tool_calls" if tool else "stop"}
    whole = {"id": identifier, "model": "scripted", "choices": [ending | {"message": message}], "usage": usage}
    return whole, [{"choices": [{"delta": message}]}, {"choices": [ending | {"delta": {}}], "usage": usage}]
