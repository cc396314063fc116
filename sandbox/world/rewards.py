"""Reads the results of a task's set-up script and verifier. A verifier's reward is read as Harbor reads it."""

import json
import math
from collections.abc import Mapping

from skill_oracle.sandbox.capture.recorder import as_text
from skill_oracle.sandbox.spec import SetupFailed
from skill_oracle.v1.trace_pb2 import Content, Verification

# The reward is read from the first of these files that exists.
FILES = ("reward.json", "reward.txt")
MOST_OUTPUT = 16 * 2**20
_MOST_KEPT = 2**14


def _ending(status: int | None) -> str:
    """The status is None for a script that had to be killed."""
    return "ran out of time or wrote too much" if status is None else f"ended with status {status}"


def check_set_up(task: str, output: bytes, status: int | None) -> None:
    if status != 0:
        last_lines = "\n".join(as_text(output).strip().splitlines()[-8:])
        raise SetupFailed(f"The set-up script of the task {task} {_ending(status)}:\n{last_lines}\nMend the script.")


def verification(files: Mapping[str, bytes | None], output: bytes, status: int | None) -> Verification:
    result = Verification(output=Content(data=output[-_MOST_KEPT:], size=len(output)))
    name = next((name for name in FILES if files.get(name) is not None), "")
    if not name:
        result.problem = f"The verifier {_ending(status)}, and left no reward in /logs/verifier."
    elif (reward := _reward(files[name] or b"", name.endswith(".json"))) is None:
        result.problem = f"The verifier's {name} holds no number."
    else:
        result.reward = reward
    return result


def _reward(data: bytes, is_json: bool) -> float | None:
    """Of several rewards, the one named `reward` counts, or else the lowest."""
    try:
        given = json.loads(data) if is_json else float(data)
        values = ([given["reward"]] if "reward" in given else given.values()) if isinstance(given, dict) else [given]
        usable = all(isinstance(value, int | float) and math.isfinite(value) for value in values)
        return float(min(values)) if usable else None
    except (ValueError, OverflowError, RecursionError):
        return None
