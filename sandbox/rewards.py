"""Reads what a verifier left, as Harbor does."""

import json
import math
from collections.abc import Mapping

from skill_oracle.v1.trace_pb2 import Content, Verification

# The first that is there counts.
FILES = ("reward.json", "reward.txt")
_MOST_KEPT = 2**14


def verification(files: Mapping[str, bytes | None], output: bytes, problem: str) -> Verification:
    result = Verification(output=Content(data=output[-_MOST_KEPT:], size=len(output)))
    name = next((name for name in FILES if files.get(name) is not None), "")
    if not name:
        result.problem = f"The verifier {problem or 'ended'}, and left no reward in /logs/verifier."
    elif (reward := _reward(files[name] or b"", name.endswith(".json"))) is None:
        result.problem = f"The verifier's {name} holds no number."
    else:
        result.reward = reward
    return result


def _reward(data: bytes, is_json: bool) -> float | None:
    """Of several rewards, the one named `reward` counts, else the least."""
    try:
        given = json.loads(data) if is_json else float(data)
        values = ([given["reward"]] if "reward" in given else given.values()) if isinstance(given, dict) else [given]
        usable = all(isinstance(value, int | float) and math.isfinite(value) for value in values)
        return float(min(values)) if usable else None
    except (ValueError, OverflowError, RecursionError):
        return None
