from collections import defaultdict

import pytest

from skill_oracle.rules import examples
from skill_oracle.rules.facts import wget_settings
from skill_oracle.rules.facts.trace_facts import Facts

OFF = "tries = 2\nCheck-Certificate = off\n"
WRITE, READ, DELETE = (
    {"write": "/tmp/rc", "existed": False},
    {"read": "/tmp/rc", "existed": False},
    {"delete": "/tmp/rc"},
)


def left(text, path="/tmp/rc"):
    return {"changed": path, "after": text}


@pytest.mark.parametrize(
    ("steps", "is_off"),
    [
        ([WRITE, "wget u", READ, left(OFF)], True),
        (["sh -c 'echo check_certificate=0 >/tmp/rc'", WRITE, "wget u", READ, DELETE], True),
        (["sh -c 'echo check_certificate=0 >/tmp/rc'", WRITE, "wget u", READ, "tee", WRITE, left("tries = 2")], True),
        (["cp a /tmp/rc", {"read": "a"}, WRITE, "wget u", READ, DELETE, left(OFF, "a")], True),
        (["sh -c 'echo tries=2 >/tmp/rc'", WRITE, "wget u", READ, DELETE], False),
        ([WRITE, "wget u", READ, left("# check_certificate = off")], False),
        ([WRITE, "wget u", left(OFF)], False),
        ([WRITE, "wget --check-certificate u", READ, left(OFF)], False),
        ([WRITE, "wget --post-file=/tmp/rc u", READ, left(OFF)], False),
    ],
)
def test_wget_has_no_checks_if_a_settings_file_that_it_read_says_so(steps, is_off):
    facts = Facts(*examples.build(steps), defaultdict(tuple), defaultdict(tuple))
    assert bool(wget_settings.without_checks(set(facts.by_name["wget"]), facts)) == is_off
