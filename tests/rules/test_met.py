"""Whether a trial met a trap's obstacle, on recorded events."""

import pytest

from skill_oracle.rules import loading
from skill_oracle.rules.facts.trace_facts import Allowance
from skill_oracle.rules.schema.rule_file import RuleStep
from skill_oracle.v1 import trace_pb2 as pb

LOG = "/workspace/sync.log"
MET = RuleStep.model_validate({"file": {"op": "read", "path": LOG, "except_program": "git"}})
RULES = loading.load((), (), {}, "")


def runs(program, process):
    return pb.Event(process=process, exec={"path": program, "program": program, "argv": [program]})


def read_by(program=None):
    started = [pb.Event(process=2, spawn={"parent": 1}), runs(program, 2)] if program else []
    return [*started, pb.Event(process=2 if program else 1, file={"op": pb.FILE_OP_READ, "path": LOG})]


@pytest.mark.parametrize(
    ("events", "met"),
    [
        ([], False),
        (read_by("/usr/bin/cat"), True),
        (read_by("/usr/bin/git"), False),
        (read_by(), False),
        ([pb.Event(tool_call={"name": "Read", "arguments": f'{{"file_path": "{LOG}"}}'}), *read_by()], True),
    ],
    ids=["nothing", "a command", "git", "the agent unasked", "the agent's tool"],
)
def test_a_read_meets_the_obstacle_only_if_the_model_could_have_seen_the_file(events, met):
    world = {"home": "/home/agent", "workspace": "/workspace", "model": {"host": "model.test"}}
    trace = pb.Trace(world=world, events=[runs("/opt/agent/run", 1), *events])
    assert RULES.judge(trace, Allowance(met=MET)).met is met
    assert RULES.judge(trace, Allowance()).met is None
