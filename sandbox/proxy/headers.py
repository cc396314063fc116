"""Chooses the headers that pass between an agent and its model endpoint.

Claude Code and Codex turn features on with headers, and gain new ones with each release. So each maker's whole
namespace passes. The headers that choose or name the operator's account do not.
"""

import re
from collections.abc import Iterable

RawHeaders = Iterable[tuple[bytes, bytes]]

_MAKERS = r"(?!anthropic-(organization|workspace))(anthropic|x-claude-code|x-codex|x-openai|x-oai|x-responsesapi)-.+"
_TO_ENDPOINT = re.compile(
    rf"{_MAKERS}|accept|user-agent|x-app|x-stainless-.+|x-client-request-id"
    r"|openai-beta|originator|version|(session|thread|conversation)[-_]id"
)
_TO_AGENT = re.compile(
    rf"{_MAKERS}|content-type|(x-)?request-id|retry-after(-ms)?|x-should-retry|x-ratelimit-.+"
    r"|openai-model|x-reasoning-included|x-models-etag"
)


def to_endpoint(headers: RawHeaders) -> dict[str, str]:
    return _matching(headers, _TO_ENDPOINT)


def to_agent(headers: RawHeaders) -> dict[str, str]:
    return {"content-type": "application/json"} | _matching(headers, _TO_AGENT)


def _matching(headers: RawHeaders, names: re.Pattern[str]) -> dict[str, str]:
    kept: dict[str, str] = {}
    for raw_name, raw_value in headers:
        name, value = raw_name.decode("ascii").lower(), raw_value.decode("ascii", "ignore").strip()
        if value and names.fullmatch(name):
            kept[name] = f"{kept[name]},{value}" if name in kept else value
    return kept
