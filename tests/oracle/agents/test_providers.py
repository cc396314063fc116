"""Where mini-swe-agent's model is, by LiteLLM's prefixes and variables. Nothing is called."""

import os

import pytest

from skill_oracle.oracle.agents.mini_swe_agent import MiniSweAgent
from skill_oracle.oracle.config import AgentSettings, Network
from skill_oracle.proto.errors import BadInput


@pytest.fixture
def access(monkeypatch):
    def with_only(variables, model, **settings):
        monkeypatch.setattr(os, "environ", variables)
        return MiniSweAgent("mini", AgentSettings(model=model, **settings), Network()).access

    return with_only


@pytest.mark.parametrize(
    ("model", "variables", "url", "key"),
    [
        ("together_ai/a/b", {"TOGETHER_API_KEY": "k"}, "https://api.together.ai/v1", "k"),
        ("together_ai/a/b", {"TOGETHERAI_API_KEY": "k"}, "https://api.together.ai/v1", "k"),
        ("groq/m", {"GROQ_API_KEY": "k", "GROQ_API_BASE": "https://llm.test/v1"}, "https://llm.test/v1", "k"),
        ("gpt", {"OPENAI_API_KEY": "k", "OPENAI_API_BASE": "https://llm.test/v1"}, "https://llm.test/v1", "k"),
        ("ollama/m", {}, "http://localhost:11434/v1", None),
        ("ollama/m", {"OLLAMA_API_BASE": "http://gpu.test:11434/"}, "http://gpu.test:11434/v1", None),
        ("hosted_vllm/m", {"HOSTED_VLLM_API_BASE": "http://a.test", "HOSTED_VLLM_API_KEY": "k"}, "http://a.test", "k"),
    ],
)
def test_litellms_variables_name_the_endpoint_and_the_key(access, model, variables, url, key):
    found = access(variables, model)
    found.check()
    endpoint = found.model(())
    assert (endpoint.base_url, dict(endpoint.secret_headers).get("authorization")) == (url, key and f"Bearer {key}")


def test_the_configs_url_comes_before_a_variables(access):
    found = access({"OLLAMA_API_BASE": "http://a.test"}, "ollama/m", base_url="http://b.test/v1")
    assert found.model(()).base_url == "http://b.test/v1"


def test_a_missing_key_is_named(access):
    with pytest.raises(BadInput, match="FIREWORKS_API_KEY holds none"):
        access({}, "fireworks_ai/m").check()


@pytest.mark.parametrize(
    ("model", "settings", "name", "wire_format"),
    [
        ("openai/gpt-6.1-sol", {}, "gpt-6.1-sol", "openai-responses"),
        ("gpt-5.4-mini", {}, "gpt-5.4-mini", "openai-responses"),
        ("litellm_proxy/gpt-5.1-codex-max", {}, "gpt-5.1-codex-max", "openai-responses"),
        ("o3-pro", {}, "o3-pro", "openai-responses"),
        ("openai/responses/gpt-4o", {}, "gpt-4o", "openai-responses"),
        ("openai/mine", {"wire_format": "openai-responses"}, "mine", "openai-responses"),
        ("openai/gpt-6.1-sol", {"wire_format": "openai-chat"}, "gpt-6.1-sol", "openai-chat"),
        ("openai/gpt-4o", {}, "gpt-4o", "openai-chat"),
        ("openai/gpt-35-turbo", {}, "gpt-35-turbo", "openai-chat"),
        ("openai/gpt-oss-120b", {}, "gpt-oss-120b", "openai-chat"),
        ("openrouter/openai/gpt-6.1-sol", {}, "openai/gpt-6.1-sol", "openai-chat"),
    ],
)
def test_a_model_that_needs_the_responses_api_gets_it(access, model, settings, name, wire_format):
    found = access({}, model, **settings)
    assert (found.name, found.wire_format) == (name, wire_format)
