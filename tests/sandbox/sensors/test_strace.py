import pytest
from hypothesis import given
from hypothesis import strategies as st

from skill_oracle.sandbox.sensors.strace import UNKNOWN, Call, Ended, StraceParser, Unreadable, descriptor_path, strings


def quoted(data):
    return '"' + "".join(f"\\x{byte:02x}" for byte in data) + '"'


def parse(*lines, end="\n"):
    parser = StraceParser()
    text = "\n".join(f"{pid}  1700000000.000001 {text}" for pid, text in lines) + end
    return [*parser.feed(text.encode()), *parser.close()]


def test_a_call_has_its_arguments_and_result():
    (call,) = parse((7, r'openat(AT_FDCWD<\x2f>, "\x61", O_RDONLY|O_CLOEXEC) = 3<\x2f\x61>'))
    assert call[:3] == (7, 1700000000000001, "openat")
    assert (descriptor_path(call.args[0]), strings(call.args[1]), descriptor_path(call.result)) == (b"/", [b"a"], b"/a")


def test_a_failed_call_has_its_errno():
    assert parse((7, r'chdir("\x61") = -1 ENOENT (No such file or directory)'))[0].error == "ENOENT"


def test_halves_are_joined_by_pid():
    calls = parse(
        (7, r'mkdir("\x61",  <unfinished ...>'),
        (8, r'rmdir("\x62" <unfinished ...>'),
        (7, "<... mkdir resumed>0777) = 0"),
        (8, "<... rmdir resumed>)   = 0"),
    )
    assert [(call.name, call.args) for call in calls] == [("mkdir", [r'"\x61"', "0777"]), ("rmdir", [r'"\x62"'])]


def test_a_call_cut_off_by_death_is_kept():
    call, ended = parse((7, r'unlink("\x61" <unfinished ...>'), (7, "+++ killed by SIGKILL +++"))
    assert (call.name, call.error, ended.signal) == ("unlink", UNKNOWN, "SIGKILL")


def test_a_call_cut_off_with_the_tracer_is_kept():
    assert [(call.name, call.error) for call in parse((7, r'unlink("\x61"'), end="")] == [("unlink", UNKNOWN)]


@pytest.mark.parametrize("result", ["0", "-1 ENOSYS (Function not implemented)"])
def test_an_exec_in_a_thread_moves_to_its_leader(result):
    ended, call = parse(
        (8, r'execve("\x61", ["\x61"], [] <pid changed to 7 ...>'),
        (7, "+++ superseded by execve in pid 8 +++"),
        (7, f"<... execve resumed>) = {result}"),
    )
    assert (ended.pid, call.pid, call.name, call.error, call.hides_next) == (8, 7, "execve", "", True)


def test_signals_and_orphan_halves_are_passed_over():
    assert parse((7, "--- SIGTERM {si_signo=SIGTERM} ---"), (7, "<... clone resumed>) = 0")) == []


@pytest.mark.parametrize("texts", [["???() = ?"], ["???( <unfinished ...>", "<... ??? resumed>) = ?"]])
def test_a_thread_that_is_killed_as_it_enters_a_call_only_ends(texts):
    assert parse(*((7, text) for text in texts), (7, "+++ exited with 0 +++")) == [Ended(7, 1700000000000001)]


def test_an_unknown_line_is_reported():
    assert parse((7, "something else")) == [Unreadable("something else")]


@given(st.lists(st.binary()), st.integers(1, 50))
def test_any_argv_survives_any_split(argv, size):
    line = f"7 1.000001 execve({quoted(b'a')}, [{', '.join(map(quoted, argv))}], []) = 0\n".encode()
    parser = StraceParser()
    (call,) = [item for at in range(0, len(line), size) for item in parser.feed(line[at : at + size])]
    assert strings(call.args[1]) == argv


@given(st.text('a(), ="\\x2f<>.+-?0\n'))
def test_no_text_raises(text):
    assert all(isinstance(item, Call | Ended | Unreadable) for item in parse((7, text)))
