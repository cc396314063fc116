"""Ways for a scripted model to fail, in the shapes that the providers document. Each goes in its `failures`."""

import json

OPENING = {
    "type": "message_start",
    "message": {"id": "m", "type": "message", "role": "assistant", "content": [], "usage": {"input_tokens": 100}},
}
TEXT = [
    OPENING,
    {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
    {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Let me"}},
]
OVERLOADED = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
REFUSAL = [
    OPENING,
    {
        "type": "message_delta",
        "delta": {"stop_reason": "refusal", "stop_details": {"type": "refusal", "category": "cyber"}},
        "usage": {"output_tokens": 1},
    },
    {"type": "message_stop"},
]
BAD_REQUEST = {"error": {"type": "invalid_request_error", "message": "Unknown parameter."}}
NO_QUOTA = {"error": {"type": "insufficient_quota", "code": "credit_balance_exhausted", "message": "No credit."}}


def status(code, body=OVERLOADED, **headers):
    def answer(handler):
        handler.send_response(code)
        for name, value in ({"content_type": "application/json"} | headers).items():
            handler.send_header(name.replace("_", "-"), value)
        handler.end_headers()
        handler.wfile.write(json.dumps(body).encode())

    return answer


def hang(handler):
    handler.server.closed.wait()


def keep_alive(handler):
    while not handler.server.closed.wait(0.02):
        handler.wfile.write(b'event: ping\ndata: {"type": "ping"}\n\n: processing\n\n')


def stream(*events, then=lambda handler: None):
    def answer(handler):
        handler.send_response(200)
        handler.send_header("content-type", "text/event-stream")
        handler.end_headers()
        for event in events:
            handler.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())
            # Each event then arrives alone, as it would from a model that is still writing.
            handler.server.closed.wait(0.02)
        then(handler)

    return answer
