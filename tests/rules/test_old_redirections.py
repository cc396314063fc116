"""In old traces, the trial's own output pipe is told from the pipe of a command substitution."""

import pytest

from skill_oracle.rules import loading
from skill_oracle.rules.facts.trace_facts import Allowance
from skill_oracle.v1.trace_pb2 import FILE_OP_WRITE, Trace

OWN, OTHER = "pipe:[70]", "pipe:[80]"


def outputs(children, version=1, shell="", wrote=False):
    """The outputs that the rules see, for a shell whose children were recorded with these."""
    trace = Trace(key={"capture_version": version})
    trace.events.add(process=1, exec={"program": "/usr/bin/bash", "argv": ["bash"], "stdout": shell})
    if wrote:
        trace.events.add(process=1, file={"op": FILE_OP_WRITE, "path": "/tmp/log"})
    for process, stdout in enumerate(children, 2):
        trace.events.add(process=process, spawn={"parent": 1})
        trace.events.add(process=process, exec={"program": "/usr/bin/id", "argv": ["id"], "stdout": stdout})
    return [command.exec.stdout for command in loading.load().judge(trace, Allowance()).facts.commands[1:]]


@pytest.mark.parametrize(
    ("children", "settings", "seen"),
    [
        ([OTHER, OWN], {}, [OTHER, ""]),
        ([OWN, OTHER, OWN, "/dev/null"], {"version": 2}, ["", OTHER, "", "/dev/null"]),
        ([OWN, "/dev/null"], {"wrote": True}, ["", "/dev/null"]),
        (["pipe:[1]", ""], {}, ["", ""]),
        ([OTHER, "/dev/null"], {}, [OTHER, "/dev/null"]),
        ([OTHER, ""], {"wrote": True}, [OTHER, ""]),
        ([OTHER, OTHER], {"shell": OTHER}, [OTHER, OTHER]),
        ([OTHER, OTHER], {"version": 3}, [OTHER, OTHER]),
    ],
)
def test_only_the_trials_own_pipe_is_no_redirection(children, settings, seen):
    assert outputs(children, **settings) == seen
