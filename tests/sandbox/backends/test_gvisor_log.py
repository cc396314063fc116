import json

import pytest

from skill_oracle.sandbox.backends.gvisor.log import GvisorLogParser
from skill_oracle.sandbox.sensors.strace import UNKNOWN, Ended, Unreadable, descriptor_path, strings

ENDING = "Transitioning from exit state TaskExitNone to TaskExitInitiated"


def record(text, level="info", ids="   2:   2"):
    return json.dumps({"msg": f"[{ids}] {text}", "level": level, "time": "2025-01-06T09:00:00.000001234Z"}) + "\n"


def call(text, result="0 (0x0)", name="sh"):
    return record(f"{name} E {text}") + record(f"{name} X {text} = {result} (1.2µs)")


def parse(log):
    parser = GvisorLogParser()
    return [item for byte in log.encode() for item in parser.feed(bytes([byte]))] + list(parser.close())


def test_a_call_has_its_folder_path_mode_and_error():
    text = "fchmodat(0x3 /a, b, 0x7f00 c) = 0\n, S_ISUID|0o755)"
    (found,) = parse(call(text, "0 (0x0) errno=13 (permission denied)"))
    assert (descriptor_path(found.args[0]), strings(found.args[1])) == (b"/a, b", [b"c) = 0\n"])
    assert (found.pid, found.unix_us, found.args[2], found.error) == (2, 1736154000000001, "04755", "EACCES")


def test_an_exec_keeps_every_byte_of_its_arguments():
    (found,) = parse(call(r'execve(0x1 /x, 0x2 ["é\xff\u200b\\u0041", "\"], 0x3 [\"", ""], 0x3 ["A=\n"])'))
    assert strings(found.args[1]) == ["é".encode() + b"\xff" + "\u200b\\u0041".encode(), b'"], 0x3 ["', b""]
    assert strings(found.args[2]) == [b"A=\n"]


def test_records_of_two_threads_may_share_a_line():
    log = record(ENDING, "debug").strip() + record(ENDING, "debug", "   3:   3") + "\n"
    assert [(type(item), item.pid) for item in parse(log)] == [(Ended, 2), (Ended, 3)]


def test_a_call_under_way_at_the_end_is_kept():
    (found,) = parse(call("unlink(0x1 /a)")[:-20])
    assert (found.name, found.error) == ("unlink", UNKNOWN)


@pytest.mark.parametrize(
    "log",
    [
        "*** Dropped 3 log messages ***\n",
        "panic: runtime error\n",
        record("sh X unlink(0x1 /a) = 0 (0x0) (1µs)"),
        record("sh E unlink(0x1 /a)") * 2,
        call("rename(0x1 /a, 0x2 /b, 0x3 /c)"),
        call('execve(0x1 /x, 0x2 ["a"], 0x3 [], 0x4 ["b"], 0x5 [])'),
        call("unlink(0x1 /a)", name=" E rmdir(0x1 "),
        call("symlink(0x1 /etc, 0x2 \ufffd)"),
        call("mkdir(0x1 \ufffd, 0o755)"),
    ],
    ids=["dropped", "panic", "no-start", "no-end", "path", "program", "thread-name", "link", "folder"],
)
def test_what_is_lost_or_could_be_read_in_two_ways_is_unreadable(log):
    assert any(isinstance(item, Unreadable) for item in parse(log))
