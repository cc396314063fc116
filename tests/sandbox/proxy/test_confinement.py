"""The gateway's changes to a request, and the headers that it passes on."""

import pytest

from skill_oracle.sandbox.proxy.confinement import confined
from skill_oracle.sandbox.proxy.headers import to_agent, to_endpoint
from skill_oracle.sandbox.spec import Model

MODEL = Model("openai-responses", "main", "http://model.test", (), 1, 1, 1, other_models=("listed",))


@pytest.mark.parametrize(
    ("asked", "used", "replaced"),
    [
        ("main", "main", ""),
        (None, "main", ""),
        ("listed", "listed", ""),
        ("listed:online", "main", "listed:online"),
        (["listed"], "main", "['listed']"),
        ("\ud800" * 999, "main", "?" * 100),
    ],
    ids=range(6),
)
def test_only_a_listed_model_is_used_and_any_other_is_noted(asked, used, replaced):
    request = confined({"model": asked}, MODEL)
    assert (request.body["model"], request.replaced_model) == (used, replaced)


def test_provider_tools_are_removed_and_noted_wherever_they_are_declared():
    tools = [{"type": "namespace", "tools": [{"type": "function"}, {"type": "web_search"}]}, {"type": "mcp"}]
    asked = {"input": [{"type": "additional_tools", "tools": tools}], "container": "a", "background": False}
    request = confined(asked, MODEL)
    assert request.body["input"][0]["tools"] == [{"type": "namespace", "tools": [{"type": "function"}]}]
    assert request.removed_tools == ["container", "mcp", "web_search"]
    assert request.body.keys() == {"input", "model"}


def test_the_ids_of_the_models_own_items_are_kept():
    items = [{"role": "user", "id": "a"}, {"type": "reasoning", "id": "b"}, {"role": "assistant", "id": "c"}]
    assert [item.get("id") for item in confined({"input": items}, MODEL).body["input"]] == [None, "b", "c"]


def raw(names):
    return [(name.encode(), b"1") for name in names.split()]


def test_a_makers_new_header_reaches_the_endpoint_but_none_that_chooses_the_account_or_the_route():
    kept = "anthropic-not-yet-invented x-claude-code-agent-id x-codex-turn-state x-openai-subagent session_id"
    dropped = "authorization x-api-key cookie host openai-project anthropic-workspace-id x-litellm-tags content-length"
    assert list(to_endpoint(raw(f"{kept} {dropped}"))) == kept.split()
    assert to_endpoint(raw("Anthropic-Beta anthropic-beta")) == {"anthropic-beta": "1,1"}


def test_the_agent_hears_the_protocols_headers_but_none_that_names_the_account():
    kept = "content-type x-should-retry anthropic-ratelimit-unified-status x-codex-turn-state x-reasoning-included"
    dropped = "set-cookie anthropic-organization-id openai-organization content-encoding x-litellm-key-spend"
    assert list(to_agent(raw(f"{kept} {dropped}"))) == kept.split()
