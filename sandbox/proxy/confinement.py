"""Makes the gateway's changes to a request for a model, and notes those that the verdict must mention."""

import re
from dataclasses import dataclass

from skill_oracle.sandbox.proxy.formats import Json, whole_text
from skill_oracle.sandbox.spec import Model

# Any other kind of tool runs at the provider, which would then reach the network for the trial, unseen.
_CLIENT_TOOL = re.compile(r"custom|function|namespace|local_shell|apply_patch|(bash|text_editor|memory|computer)_\d+")
_PROVIDER_FEATURES = ("mcp_servers", "container", "web_search_options", "plugins", "background")
_PROMPT_CACHE_KEY = "skill-oracle"
# The trial chooses the names that are noted, so their size and number are limited.
_LONGEST_NAME, _MOST_NAMES = 100, 16


@dataclass(frozen=True)
class ConfinedRequest:
    """A request as the endpoint gets it, and what the agent had asked for in vain."""

    body: Json
    # The model that the agent named, if the request names another.
    replaced_model: str
    removed_tools: list[str]


def confined(request: Json, model: Model) -> ConfinedRequest:
    """Return the request with one of the operator's models named, and without what would make the provider act."""
    asked = str(request.get("model") or model.name)
    used = asked if asked in model.other_models else model.name
    body = {key: value for key, value in request.items() if key not in _PROVIDER_FEATURES} | {"model": used}
    removed = {key for key in _PROVIDER_FEATURES if request.get(key) not in (None, False, [])}
    removed |= _remove_provider_tools(body)
    if model.wire_format == "openai-chat" and body.get("stream"):
        body["stream_options"] = {"include_usage": True}
    _share_prompt_cache(body)
    return ConfinedRequest(body, _noted(asked) if asked != used else "", sorted(map(_noted, removed))[:_MOST_NAMES])


def _remove_provider_tools(body: Json) -> set[str]:
    removed: set[str] = set()
    # Tools are also declared in namespaces, and among a Responses request's input.
    holders = [body, *_input_items(body)]
    for holder in holders:
        if isinstance(tools := holder.get("tools"), list):
            tools = [tool for tool in tools if isinstance(tool, dict)]
            removed |= {str(tool.get("name") or tool["type"]) for tool in tools if not _runs_in_trial(tool)}
            holder["tools"] = [tool for tool in tools if _runs_in_trial(tool)]
            holders += holder["tools"]
    if body.get("tools") == []:
        del body["tools"]
        body.pop("tool_choice", None)
    return removed


def _runs_in_trial(tool: Json) -> bool:
    return tool.get("execution") == "client" or bool(_CLIENT_TOOL.fullmatch(str(tool.get("type") or "custom")))


def _share_prompt_cache(body: Json) -> None:
    """Remove what makes the start of Codex's requests differ between trials. The model reads none of it."""
    # OpenAI finds a cached prompt by this key and by the prompt's start. Codex sets the key to its session's id.
    if "prompt_cache_key" in body:
        body["prompt_cache_key"] = _PROMPT_CACHE_KEY
    for item in _input_items(body):
        if item.get("role") in ("system", "developer", "user"):
            item.pop("id", None)


def _input_items(body: Json) -> list[Json]:
    items = body.get("input")
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def _noted(name: str) -> str:
    return whole_text(name[:_LONGEST_NAME])
