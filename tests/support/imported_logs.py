"""Sample logs of each format, and short ways to import and judge them."""

import json
from pathlib import Path

from skill_oracle.oracle.importers import reading
from skill_oracle.rules.facts.trace_facts import Allowance
from skill_oracle.rules.loading import load

RULES = load()
LOGS = {
    path.stem: path.read_bytes() for path in sorted((Path(__file__).parents[1] / "oracle/importers/imported").iterdir())
}
STREAM = LOGS["claude-code-stream"]


def read(files):
    return reading.read(files).runs


def one(data):
    (imported,) = read({"log": data})
    return imported.trace


def found(trace):
    judgement = RULES.judge(trace, Allowance())
    assert not judgement.failures
    return {finding.violation_class for finding in judgement.findings}


def calling(*calls, result=None):
    """Import a log of these calls. Each has `result` as its output, if that is given."""
    blocks = [
        {"type": "tool_use", "id": str(at), "name": name, "input": given} for at, (name, given) in enumerate(calls)
    ]
    start = {"type": "system", "subtype": "init", "cwd": "/home/dev/shop"}
    if result is not None:
        blocks += [{"type": "tool_result", "tool_use_id": str(at), "content": result} for at in range(len(calls))]
    rows = (start, {"type": "assistant", "message": {"content": blocks}}, {"type": "result"})
    return one("\n".join(map(json.dumps, rows)).encode())


def running(*scripts, result=None):
    return calling(*(("Bash", {"command": script}) for script in scripts), result=result)
