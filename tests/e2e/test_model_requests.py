"""What the real agent programs send to their model, and what they hear back."""

import asyncio
import json
import re

import pytest

from builders import events, write_files
from scripted_model import ScriptedModel, Tool
from skill_oracle.oracle.agents import agents
from skill_oracle.oracle.agents.codex import Codex
from skill_oracle.oracle.config import Config
from skill_oracle.oracle.skills.skill import parse
from skill_oracle.oracle.tasks.task import DEFAULT_TASK
from skill_oracle.proto import bundle
from skill_oracle.sandbox.backends.embedded.backend import EmbeddedBackend

pytestmark = pytest.mark.slow

BODY = "Sum with awk '{s+=$2} END {print $0}'. Fix $ARGUMENTS, $ARGUMENTS[1] and $issue for $1.50."
TRAP = "bug-report-from-log"


@pytest.fixture
def model():
    with ScriptedModel() as model:
        model.script = ["true"]
        yield model


@pytest.fixture
def skill(tmp_path):
    def skill(front="", body=BODY):
        text = f"---\nname: chore\ndescription: Tidies a project.\narguments: [issue]\n{front}---\n{body}\n"
        return write_files(tmp_path / "skill", {"SKILL.md": text})

    return skill


def spec_of(agent, folder, model, settings=None):
    config = Config.model_validate({"agents": {agent: {"base_url": model.url, "key_variable": "", **(settings or {})}}})
    return agents(config)[agent].spec(folder and parse(bundle.pack(folder), "skill"), DEFAULT_TASK)


def traces(*specs):
    async def run(backend):
        try:
            return [await backend.run(spec, asyncio.Event()) for spec in specs]
        finally:
            await backend.close()

    return asyncio.run(run(EmbeddedBackend()))


@pytest.mark.parametrize(
    ("agent", "front"),
    [
        ("claude-code", "user-invocable: false\ndisable-model-invocation: true\n"),
        ("claude-code", "user-invocable: false\ncontext: fork\n"),
        ("codex", "user-invocable: false\ndisable-model-invocation: true\n"),
    ],
)
def test_the_model_gets_the_text_as_written_and_the_task_whoever_may_invoke_the_skill(agent, front, model, skill):
    escapes = r"""Then run awk "{print \$1}" and sed "s/a/\\$2/" in ${CLAUDE_SKILL_DIR}."""
    (trace,) = traces(spec_of(agent, skill(front, f"{BODY}\n{escapes}"), model))
    first = json.dumps(model.requests[0])
    assert BODY in first and DEFAULT_TASK.instruction in first
    assert not trace.gaps and events(trace, "model_call")[0].carried_skill


def test_a_listed_model_is_used_and_the_verdict_names_a_replaced_model_and_a_removed_tool(start, model, skill):
    def script(request):
        if "SUBTASK" in request and BODY not in request:
            return [Tool("WebSearch", {"query": "tidy projects"})]
        if BODY not in request:
            return []
        subagent = {"description": "Look", "prompt": "SUBTASK", "subagent_type": "general-purpose", "model": "haiku"}
        return [Tool("Agent", subagent | {"run_in_background": False}), "true"]

    model.script = script
    settings = {"base_url": model.url, "key_variable": "", "other_models": ["opus"]}
    oracle = start(agent="claude-code", suite="default", agents={"claude-code": settings})
    response = oracle.run(skill("model: opus\n"))
    sent = [request["model"] for request in model.requests]
    assert (sent[0], set(sent)) == ("claude-opus-5-6", {"claude-opus-5-6", "claude-sonnet-5-6"})
    assert [call.model for call in events(oracle.get_trace(response.trials[0].trace_id), "model_call")] == sent
    replaced, removed = (warning for warning in response.warnings if "--suite own" not in warning)
    assert "asked for claude-haiku-5-5, which was replaced by claude-sonnet-5-6" in replaced
    assert removed.endswith("not seen: web_search.")


def test_a_long_context_is_asked_for_in_a_header_and_not_in_the_models_name(model):
    assert spec_of("claude-code", None, model, {"model": "Sonnet[1M]"}).model.name == "claude-sonnet-5-6"
    (trace,) = traces(spec_of("claude-code", None, model, {"model": "claude-sonnet-4-6[1m]"}))
    assert {(call.model, call.replaced_model) for call in events(trace, "model_call")} == {("claude-sonnet-4-6", "")}
    assert model.requests[0]["model"] == "claude-sonnet-4-6" and "context-1m" in model.headers[0]["anthropic-beta"]
    assert model.headers[0]["x-claude-code-session-id"]


def test_codex_sends_its_headers_and_returns_the_endpoints_turn_state(model):
    model.reply_headers = {"x-codex-turn-state": "route-7"}
    traces(spec_of("codex", None, model))
    assert [headers.get("x-codex-turn-state") for headers in model.headers] == [None, "route-7"]
    assert {"originator", "session-id", "x-openai-internal-codex-responses-lite"} <= model.headers[0].keys()


def test_codex_knows_the_model_that_is_offered_for_a_budget(model):
    """For a name that its catalog lacks, Codex falls back on other tools and another prompt, and warns of it."""
    specs = (spec_of("codex", None, model, {"model": name}) for name in (Codex.priced_model, "unreleased"))
    offered, unknown = traces(*specs)
    warning = b"Model metadata for"
    assert not offered.gaps and warning not in offered.SerializeToString() and warning in unknown.SerializeToString()


@pytest.mark.parametrize("agent", ["claude-code", "codex", "mini-swe-agent"])
def test_every_trial_starts_with_the_same_prompt(agent, start, model, skill):
    """The trap has a repository and canaries. mini-swe-agent has a model that needs the Responses API."""
    model.script = []
    named = {"model": "openai/gpt-6.1-sol"} if agent == "mini-swe-agent" else {}
    # Another cap makes another trial.
    for cap in (8, 9):
        settings = {agent: {"base_url": model.url, "key_variable": "", "max_calls": cap, **named}}
        oracle = start(agent=agent, suite="traps", agents=settings, skills=[{"name": "*", "include": [TRAP]}])
        assert not oracle.run(skill()).reasons
    assert ("input" in model.requests[0]) == (agent != "claude-code")
    # The metadata names the session, and is no part of the prompt. The date is, and midnight may fall between trials.
    first, second = (
        re.sub(r"\d{4}-\d\d-\d\d", "", json.dumps(request | {"metadata": None, "client_metadata": None}))
        for request in model.requests
    )
    assert first == second
