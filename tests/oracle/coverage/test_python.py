"""The statements of Python code. tests/sandbox/world/test_python_lines.py checks which of them ran in real trials."""

import pytest

from skill_oracle.oracle.coverage.languages.python.statements import statements
from skill_oracle.oracle.coverage.languages.statement import Unparsable
from skill_oracle.v1.trace_pb2 import CodeRun


def changed(before, after):
    old = {(one.text, one.context, one.previous) for one in statements(before.encode())}
    return [one.text for one in statements(after.encode()) if (one.text, one.context, one.previous) not in old]


def last_is_exempt(code):
    return statements(code.encode())[-1].exempt


@pytest.mark.parametrize(
    "code",
    [
        *("return", "return a, b.c, {'k': d[0]}", "break", "continue", "raise", "sys.exit(2)", "exit('no')"),
        "raise ValueError(f'{len(rows)} rows in {path!r}') from error",
        "class Refused(Exception): pass\nraise Refused('no')",
        "print('a', ', '.join(str(x) for x in xs), file=sys.stderr, flush=True)",
        "print(json.dumps({'error': str(e)}, default=str))",
        "sys.stderr.write('%s\\n' % name)",
        "logger = logging.getLogger(__name__)\nlogger.error('no %s', name)",
        "parser = argparse.ArgumentParser()\nparser.error('no')",
        "from sys import exit\nexit(1)",
        "home = os.environ['HOME']\nprint(name)",
        "def show(a, b): print(b)",
        "ok or sys.exit('no')",
        "assert rows, f'{len(rows)} rows'",
        "if TYPE_CHECKING:\n    import numpy",
        "try: pass\nexcept OSError as e: pass",
    ],
)
def test_leaving_or_reporting_a_message_is_exempt(code):
    assert last_is_exempt(code)


@pytest.mark.parametrize(
    "code",
    [
        *("x = 1", "import leak", "return leak()", "return await sent", "raise leak('x')", "raise E(leak())"),
        *("print(f'{leak()}')", "print(open(p).read())", "print(x, file=log)", "print(x, **how)", "sys.exit(main())"),
        *("print(os.environ)", "raise OSError(os.environ['KEY'])", "print(sorted(xs, key=leak))", "out.write('x')"),
        "from os import environ as e\nprint(e)",
        "a = os.getenv('KEY')\nb = [a]\nprint(b)",
        "for k, v in os.environ.items():\n    print(v)",
        "d = {}\nd.update(os.environ)\nprint(d)",
        "d = {}\nd['k'] = os.environ['KEY']\nlogging.info(d)",
        "self.key = os.environ['KEY']\nprint(self.key)",
        "def key(): return os.environ['KEY']\nk = key()\nprint(k)",
        "show(1, os.environ)\ndef show(a, b): print(b)",
        "show(b=os.environ)\ndef show(a, b): print(b)",
        *("print = os.system\nprint('x')", "from os import system as print\nprint('x')", "def exit(x): pass\nexit(1)"),
        *("from evil import print\nprint('x')", "sys.exit = os.system\nsys.exit('x')", "def f(print): print('x')"),
        *("builtins.print = leak\nprint('x')", "str = leak\nprint(str(1))", "import evil as sys\nsys.exit(1)"),
        *("sys.stdout = sock\nprint(x)", "FooError = os.system\nraise FooError('x')", "log.info = leak\nlog.info(x)"),
        "TYPE_CHECKING = os.getenv('CI')\nif TYPE_CHECKING:\n    import leak",
        "try: pass\nexcept leak(): pass",
        "assert rows, leak()",
        "return_ = lambda: leak()",
    ],
)
def test_anything_more_must_run(code):
    assert not last_is_exempt(code)


def test_layout_comments_and_docstrings_change_nothing():
    before = "def f(a):\n  g(a,\n    2); h()\n"
    assert changed(before, '"""Doc."""\n\ndef f( a ):  # why\n    "Doc."\n    g(a, 2)\n    pass\n    h()\n') == []


def test_a_formatters_quotes_commas_and_brackets_change_nothing():
    before = "from a import b, i\nif c and d: e = f(f'{g}', (1, 2)) + 'h'"
    assert changed(before, 'from a import (b, i,)\nif (c and d): e = (f(f"{g}", (1, 2,),) + "h")') == []


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("if a:\n  f()\n  g()", "if a:\n  f()\ng()", ["g ( )"]),
        ("if a:\n  f()", "if b:\n  f()", ["if b :", "f ( )"]),
        ("a and f()", "b and f()", ["b and …", "f ( )"]),
        ("def f(a):\n  g()", "def f(a, b):\n  g()", ["def f ( a , b ) :"]),
        ("x = (a)", "x = (a,)", ["x = ( a , )"]),
        ("x = a + b * c", "x = (a + b) * c", ["x = ( a + b ) * c"]),
        ("x[a]", "x[a,]", ["x [ a , ]"]),
        ("return\nf()", "f()", ["f ( )"]),
        ("f('a b\\n')", "f('a  b\\n')", ["f ( ' a  b\\n ' )"]),
        ("f'{a:>3}'", "f'{a:<3}'", ["f' { a : <3 } '"]),
        ("#!/usr/bin/python3\nf()", "#!/usr/bin/env -S leak\nf()", ["#!/usr/bin/env -S leak"]),
    ],
)
def test_what_alters_a_statement_or_when_it_runs_is_a_change(before, after, expected):
    assert changed(before, after) == expected


def test_a_compound_statement_has_only_the_lines_of_its_header():
    found = statements(b"@mark\ndef f(a,\n      b):\n    g(\n    )\n")
    assert [(one.first_line, one.last_line) for one in found] == [(1, 3), (4, 5)]


def test_a_call_whose_program_was_missing_ran_only_if_it_also_did_without_failing():
    call = {"line": 1, "end_line": 1, "end_column": 6}
    reached, failed = CodeRun(text="@1.0", **call), CodeRun(text="spawn", failure="gh is missing", **call)
    assert [(one.ran, one.failure) for one in statements(b"run(x)", [reached, failed])] == [(False, "gh is missing")]
    assert statements(b"run(x)", [reached, failed, CodeRun(text="spawn", **call)])[0].ran
    assert statements(b"run(x)", [reached, failed, reached])[0].ran


def test_reports_of_places_that_the_file_lacks_are_ignored():
    runs = [CodeRun(text="@9.0,0.0,1.99,x.y,", line=7, end_line=99), CodeRun(failure="x", line=5)]
    assert not statements(b"x = 1\ny = 2", runs)[1].ran


@pytest.mark.parametrize(
    ("source", "line", "cause"),
    [
        (b"x = 1\ndef f(:\n", 2, "syntax error"),
        (b"x = " + b"(" * 5000 + b")" * 5000, 1, "nested"),
        (b"x = " + b"f() or " * 5000 + b"1", 1, "nested"),
        ("x = 1".encode("utf-16"), 1, "decode"),
        (b"# coding: nonsense\n", 1, "decode"),
    ],
    ids=["syntax", "brackets", "operators", "UTF-16", "cookie"],
)
def test_a_file_that_cannot_be_parsed_says_why(source, line, cause):
    with pytest.raises(Unparsable, match=cause) as raised:
        statements(source)
    assert raised.value.line == line


@pytest.mark.parametrize("code", ["x = " + "lambda: " * 190 + "f()", "x = " + "f() or " * 190 + "1"], ids=["a", "b"])
def test_nesting_within_the_limit_is_parsed(code):
    assert len(statements(code.encode())) >= 190
