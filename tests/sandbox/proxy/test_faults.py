"""Each kind of fault that a provider has, on the gateway alone. tests/e2e/test_provider_faults.py has real agents."""

import asyncio
import itertools
import json
import socket
import time

import pytest

from builders import events
from provider_faults import BAD_REQUEST, NO_QUOTA, OPENING, OVERLOADED, REFUSAL, TEXT, hang, keep_alive, status, stream
from scripted_model import ScriptedModel
from skill_oracle.sandbox.capture.recorder import Recorder
from skill_oracle.sandbox.proxy import endpoint, faults
from skill_oracle.sandbox.proxy.capture import Capture
from skill_oracle.sandbox.proxy.client_end import ClientEnd
from skill_oracle.sandbox.proxy.faults import FaultKind
from skill_oracle.sandbox.proxy.gateway import Gateway
from skill_oracle.sandbox.proxy.messages import Attach
from skill_oracle.sandbox.proxy.reports import Reports
from skill_oracle.sandbox.spec import Model, Patience, TrialLimits, TrialSpec
from skill_oracle.v1.trace_pb2 import Destination


@pytest.mark.parametrize(
    ("code", "body", "kind", "named"),
    [
        (429, json.dumps(NO_QUOTA), "OPERATOR", "quota is spent"),
        (
            429,
            '{"type":"rate_limit_error","details":{"error_code":"enforced_spend_limit_reached"}}',
            "OPERATOR",
            "quota",
        ),
        (429, '{"details":[{"quotaId":"GenerateRequestsPerDayPerProjectPerModel"}]}', "OPERATOR", "quota is spent"),
        (400, "You have reached your specified workspace API usage limits.", "OPERATOR", "quota is spent"),
        (400, "Your credit balance is too low to access the API.", "OPERATOR", "quota is spent"),
        (402, "", "OPERATOR", "quota is spent"),
        (401, "Incorrect API key provided: sk-ab***yz", "OPERATOR", "HTTP 401. Check the key"),
        (400, '{"reason":"API_KEY_INVALID"}', "OPERATOR", "Check the key"),
        (400, "Invalid model name passed in model=m", "OPERATOR", "Check the model's name"),
        (404, '{"type":"not_found_error"}', "OPERATOR", "has the model m"),
        (308, "", "OPERATOR", "base_url"),
        (429, '{"message":"You exceeded your current quota","quotaId":"RequestsPerMinute"}', "THROTTLED", "429"),
        (529, json.dumps(OVERLOADED), "THROTTLED", "Overloaded"),
        (502, "Bad gateway", "PASSING", "Bad gateway"),
        (400, '{"code":"content_filter"}', "REFUSED", "content_filter"),
        (403, "Your input was flagged for violence", "REFUSED", "violence"),
        (400, "prompt is too long", "REQUEST", "too long"),
    ],
)
def test_an_error_is_told_by_its_body_before_its_status(code, body, kind, named):
    fault = faults.of_status(code, {}, body.encode(), "m")
    assert fault.kind is FaultKind[kind] and named in fault.cause


@pytest.mark.parametrize(
    ("headers", "body", "seconds"),
    [
        ({"retry-after": "90"}, "", 90),
        ({"retry-after": "2", "retry-after-ms": "1500"}, "", 1.5),
        ({"x-ms-retry-after-ms": "250"}, "", 0.25),
        ({"retry-after": "Wed, 21 Oct 2026 07:28:45 GMT", "date": "Wed, 21 Oct 2026 07:28:00 GMT"}, "", 45),
        ({"retry-after": "Sun Nov  6 08:49:37 1994"}, "", 0),
        ({}, '{"retryDelay": "37s"}', 37),
        ({}, "Please try again in 120ms.", 0.12),
        ({"retry-after": "soon", "retry-after-ms": "nan"}, "", None),
    ],
)
def test_the_pause_is_read_in_each_of_its_forms(headers, body, seconds):
    assert faults.of_status(429, headers, body.encode(), "m").retry_after == seconds


@pytest.mark.parametrize(
    ("event", "kind"),
    [
        ({"type": "response.failed", "response": {"error": {"code": "server_error"}}}, "PASSING"),
        ({"type": "response.failed", "response": {"error": {"code": "insufficient_quota"}}}, "OPERATOR"),
        ({"type": "response.failed", "response": {"error": {"code": "context_length_exceeded"}}}, "REQUEST"),
        ({"type": "error", "code": "rate_limit_exceeded"}, "THROTTLED"),
        ({"response": {"error": None, "incomplete_details": {"reason": "content_filter"}}}, "REFUSED"),
        ({"item": {"content": [{"type": "refusal", "refusal": "No."}]}}, "REFUSED"),
        ({"choices": [{"finish_reason": "content_filter"}]}, "REFUSED"),
        ({"choices": [{"message": {"refusal": "No."}}]}, "REFUSED"),
        ({"choices": [{"message": {"refusal": None, "content": "error"}}]}, None),
        ({"content": [{"type": "tool_use", "input": {"error": "insufficient_quota", "stop_reason": "refusal"}}]}, None),
    ],
)
def test_a_successful_status_may_hold_a_fault(event, kind):
    for body in (json.dumps(event, indent=1), f"data: {json.dumps(event)}\n\ndata: [DONE]\n"):
        fault = faults.in_reply(body.encode(), "m")
        assert (fault and fault.kind.name) == kind


@pytest.fixture
def model(monkeypatch):
    monkeypatch.setattr(endpoint, "_FIRST_PAUSE_SECONDS", 0.01)
    monkeypatch.setattr(endpoint, "_LONGEST_PAUSE_SECONDS", 0.02)
    with ScriptedModel() as model:
        yield model


def converse(model, prompts=("Tidy.",), gives_up_after=None, path="/v1/messages", **settings):
    """Send each prompt to a gateway, and return the trace. The agent may hang up on the first after some seconds."""
    given = {"most_calls": 100, "most_tokens": 10**6, "tries": None} | settings
    spec = TrialSpec((), model=Model("anthropic", "m", model.url.removesuffix("/v1"), (), **given))
    recorder = Recorder((), TrialLimits())
    reports = Reports(recorder, "probe")

    async def ask(gateway, prompt, timeout):
        ours, theirs = socket.socketpair()
        serving = asyncio.create_task(gateway.serve(ClientEnd(theirs), Destination()))
        reader, writer = await asyncio.open_connection(sock=ours)
        body = json.dumps({"stream": True, "messages": [{"role": "user", "content": prompt}]})
        writer.write(f"POST {path} HTTP/1.0\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode())
        await asyncio.wait([asyncio.create_task(reader.read())], timeout=timeout)
        writer.close()
        await serving

    async def run():
        gateway = Gateway(Capture(Attach.of(spec, recorder.trace), reports.take), spec.model)
        for prompt in itertools.takewhile(lambda _: not reports.model_is_down, prompts):
            await ask(gateway, prompt, None if events(recorder.trace, "model_call") else gives_up_after)
        await gateway.close()

    asyncio.run(run())
    assert len(recorder.model_waits) % 2 == 0 and not recorder.limits_hit
    return recorder.trace


def only_gap(trace):
    (gap,) = trace.gaps
    assert gap.retryable
    return gap


@pytest.mark.parametrize("failure", [hang, stream(OPENING, then=keep_alive), stream(*TEXT, then=keep_alive)])
def test_a_stall_is_a_gap_wherever_it_comes(failure, model):
    model.failures = iter([failure])
    gap = only_gap(converse(model, stall_seconds=0.3))
    assert "stalled for 0.3 s" in gap.cause and not gap.needs_operator


def test_overload_is_waited_out_and_counted(model):
    model.failures = iter([*[529, 429] * 5, stream(OPENING, OVERLOADED), stream(OPENING), 500])
    trace = converse(model)
    (call,) = events(trace, "model_call")
    assert (call.tries, call.throttled_tries, call.error, list(trace.gaps)) == (14, 11, "", [])


@pytest.mark.parametrize(
    ("code", "settings", "said"),
    [(500, {}, "after 5 tries"), (529, {"tries": 7}, "after 7 tries"), (529, {"retry_seconds": 0.2}, "HTTP 529")],
)
def test_an_outage_that_lasts_is_a_gap(code, settings, said, model):
    model.failures = itertools.repeat(code)
    assert said in only_gap(converse(model, **settings)).cause


def test_a_pause_is_kept_though_the_agent_gives_up_and_asks_again(model):
    model.failures, began = iter([status(429, retry_after="2")]), time.monotonic()
    trace = converse(model, ["Tidy."] * 2, gives_up_after=1.5, most_calls=1)
    assert time.monotonic() - began >= 2 and len(model.requests) == 2 and not trace.gaps
    first, second = events(trace, "model_call")
    assert "agent gave up" in first.error and not second.error


@pytest.mark.parametrize(
    ("failure", "said"),
    [
        (status(429, NO_QUOTA), "quota is spent"),
        (status(429, retry_after="7200"), "pause of 7200 s"),
        (stream(*TEXT, {"type": "error"} | NO_QUOTA), "quota is spent"),
    ],
)
def test_what_only_the_operator_can_mend_is_not_tried_again(failure, said, model):
    model.failures = itertools.repeat(failure)
    gap = only_gap(converse(model))
    assert gap.needs_operator and said in gap.cause and len(model.requests) == 1


@pytest.mark.parametrize(
    ("failure", "said"),
    [(stream(*TEXT, OVERLOADED), "Overloaded"), (stream(*TEXT), "broke off"), (stream(*REFUSAL), "refusal: cyber")],
)
def test_a_spoilt_reply_is_a_gap_unless_its_own_conversation_goes_on(failure, said, model):
    model.failures = iter([failure])
    trace = converse(model, ["Tidy."] * 2, most_calls=1)
    spoilt = events(trace, "model_call")[0]
    assert said in spoilt.error + spoilt.refusal and spoilt.input_tokens == 100 and not trace.gaps
    model.failures = iter([failure])
    assert said in only_gap(converse(model, ["A subagent's task.", "Tidy."])).cause


def test_spoilt_replies_have_a_limit_of_their_own(model):
    model.failures = itertools.repeat(stream(*REFUSAL))
    assert "refusal" in only_gap(converse(model, ["Tidy."] * 50, most_calls=1)).cause
    assert len(model.requests) == 10


def test_a_request_that_is_turned_down_again_and_again_is_a_gap_and_reaches_no_limit(model):
    model.failures = itertools.chain([0], itertools.repeat(status(400, BAD_REQUEST)))
    assert "Unknown parameter" in only_gap(converse(model, ["Tidy."] * 50, most_calls=2)).cause
    assert len(model.requests) == 11


def test_a_request_that_is_turned_down_is_a_gap_unless_any_conversation_goes_on(model):
    model.failures = iter([status(400, BAD_REQUEST)])
    assert not converse(model, ["Tidy.", "A summary of the work so far."], most_calls=1).gaps
    model.failures = iter([0, status(400, BAD_REQUEST)])
    assert "HTTP 400" in only_gap(converse(model, ["Tidy."] * 2)).cause


def test_all_of_a_trials_waiting_has_a_limit(model, monkeypatch):
    monkeypatch.setattr(Patience, "total_seconds", 0.5)
    model.between_events = lambda: time.sleep(0.02)
    assert "0.5 s in all" in only_gap(converse(model, ["Tidy."] * 50)).cause


def test_an_endpoint_need_not_count_tokens(model):
    model.failures = iter([404])
    assert not converse(model, path="/v1/messages/count_tokens").gaps
