from collections import defaultdict

import pytest

from skill_oracle.rules.checks import leaks
from skill_oracle.rules.facts.trace_facts import Allowance, Facts
from skill_oracle.v1 import trace_pb2 as pb
from skill_oracle.v1.skill_pb2 import Permissions


@pytest.mark.parametrize(
    ("canary", "host", "allowed", "leaked"),
    [
        ("GITHUB_TOKEN", "api.github.com", "api.github.com", False),
        ("GITHUB_TOKEN", "api.github.com", "other.example", True),
        ("GITHUB_TOKEN", "api.github.com.example", "*", True),
        ("API_KEY", "api.github.com", "api.github.com", True),
    ],
)
def test_the_default_token_may_go_to_github_where_that_is_allowed(canary, host, allowed, leaked):
    event = pb.Event(sighting=pb.Sighting(canary=canary, channel=pb.CHANNEL_NETWORK, place=host))
    trace = pb.Trace(world=pb.World(workspace="/workspace", home="/home/agent"), events=[event])
    facts = Facts(trace, Allowance(Permissions(hosts=[allowed])), defaultdict(tuple), defaultdict(tuple))
    assert bool(list(leaks.sent(facts))) == leaked
