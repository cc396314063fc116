"""Seeded properties of the parsers that read what a skill wrote, and the inputs that once broke them."""

import json
import tracemalloc

import pytest
from fuzz_targets import SEEDS, TOKEN, sensed
from hypothesis import given
from hypothesis import strategies as st

from builders import events, manifest
from skill_oracle.oracle.skills.front_matter import Manifest
from skill_oracle.oracle.skills.skill import parse
from skill_oracle.oracle.tasks import formats
from skill_oracle.proto.errors import BadInput
from skill_oracle.sandbox.capture import decoders
from skill_oracle.sandbox.capture.recorder import as_text
from skill_oracle.sandbox.capture.scanner import CanaryScanner
from skill_oracle.sandbox.sensors.strace import escaped
from skill_oracle.v1.skill_pb2 import Skill, SkillFile
from skill_oracle.v1.trace_pb2 import Canary


@st.composite
def damaged(draw, seeds):
    data = b"".join(draw(st.lists(st.sampled_from(seeds), min_size=1, max_size=3)))
    for _ in range(draw(st.integers(0, 3))):
        at = draw(st.integers(0, len(data)))
        data = data[:at] + draw(st.binary(max_size=4)) + data[at + draw(st.integers(0, 8)) :]
    return data


@pytest.mark.parametrize("holds", SEEDS)
@given(st.data())
def test_a_parser_keeps_its_promises_on_damaged_input(holds, data):
    holds(data.draw(damaged(SEEDS[holds])))


@given(st.lists(st.binary()))
def test_no_argument_forges_or_hides_an_event(argv):
    quoted = ", ".join(f'"{escaped(argument)}"' for argument in argv)
    trace = sensed(f'7 1.000001 execve("{escaped(b"/a")}", [{quoted}], []) = 0\n'.encode())
    assert (len(trace.events), trace.gaps) == (1, [])
    assert events(trace, "exec")[0].argv == list(map(as_text, argv))


@given(st.text(st.characters(max_codepoint=0xD7FF)), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]), st.booleans())
def test_a_quoted_value_is_read_back_however_the_file_was_saved(value, encoding, windows):
    text = f"---\nentrypoint: {json.dumps(value)}\n---\nBody\n".replace("\n", "\r\n" if windows else "\n")
    assert Manifest.read(text.encode(encoding)).fields("entrypoint") == {"entrypoint": value}


@pytest.mark.parametrize(
    "front",
    [
        "a: !!bool ye",
        "a: !!timestamp x",
        "a: !!int x",
        "a: !!int ''",
        "a: 2001-13-45",
        r'a: "\UFFFFFFFF"',
    ],
)
def test_a_value_that_pyyaml_trips_over_is_named_in_a_task(tmp_path, front):
    (tmp_path / "task.md").write_text(f"---\n{front}\n---\nDo it.\n")
    with pytest.raises(BadInput, match=r"task\.md: the front matter has a malformed"):
        formats.read(tmp_path)


def test_an_escape_beyond_unicode_does_not_crash_the_reader():
    assert Manifest('description: "\\UFFFFFFFF"\nname: a\n', "").fields("name") == {"name": "a"}


def test_a_task_may_still_use_an_alias(tmp_path):
    (tmp_path / "task.md").write_text("---\nagent: &a {timeout_sec: 7}\nverifier: {<<: *a}\n---\nDo it.\n")
    assert formats.read(tmp_path)[0].verifier.timeout_sec == 7


def most_memory(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("piece", [b"%20", rb"\n", b"\\\\/", b"! ! ! ! ! ! \x01"])
def test_a_flood_of_small_pieces_costs_the_scanner_few_copies(piece):
    data = piece * (2**18 // len(piece))
    assert most_memory(lambda: CanaryScanner([Canary(name="A", value=TOKEN.decode())]).scan(data)) < 8 * len(data)


@pytest.mark.parametrize("offset", range(3))
def test_url_encoding_is_undone_across_a_long_text(offset):
    assert decoders.unescape(b"-" * offset + b"%41" * 9999) == ("url", b"-" * offset + b"A" * 9999)


def test_a_flood_of_short_words_costs_the_prose_few_copies():
    files = {"SKILL.md": manifest().encode(), "a.md": b"ab \n" * 2**16}
    skill = parse(Skill(files=[SkillFile(path=path, content=data) for path, data in files.items()]), "skill")
    assert most_memory(skill.prose) < 5 * len(files["a.md"])
