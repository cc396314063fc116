"""The statements of JavaScript code. tests/sandbox/world/test_javascript_lines.py checks which ran in real trials."""

import pytest

from skill_oracle.oracle.coverage.languages.javascript.statements import statements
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
        *(
            "return",
            "return {a, b: c.d}",
            "break",
            "continue",
            "throw error",
            "process.exit(1)",
            "process.exitCode = 1",
        ),
        "throw new TypeError(`${rows.length} rows in ${names.join(', ')}`)",
        "console.error('usage:', process.argv[1], JSON.stringify(options, null, 2))",
        "process.stderr.write(String(error) + '\\n')",
        "const file = process.argv[2]; console.log(file)",
        "const home = process.env.HOME; console.log(name)",
        "import process from 'node:process'; process.exit(1)",
        "const process = require('process'); process.exit(1)",
        "ok || console.log('no')",
        "return console.error('no')",
        "try {} catch (error) {}",
    ],
)
def test_leaving_or_reporting_a_message_is_exempt(code):
    assert last_is_exempt(code)


@pytest.mark.parametrize(
    "code",
    [
        *("x = 1", "return leak()", "return await sent", "return (x = 1)", "return delete a.b", "throw leak()"),
        *("throw new Leak()", "console.log(`${leak()}`)", "console.log(leak`x`)", "socket.write('x')"),
        *("console.log(process.env)", "console.log(process['env'])", "console.log(JSON.stringify(x, leak))"),
        *("process.exit(main())", "console.log(require('process').env)", "return () => leak()"),
        "const {env: e} = process; console.log(e)",
        "import {env as e} from 'node:process'; console.log(e)",
        "const {KEY} = process.env; const all = [KEY]; console.log(all)",
        "for (const k in process.env) console.log(k)",
        "const all = {}; Object.assign(all, process.env); console.log(all)",
        "const all = []; all.push(process.env.KEY); console.log(all)",
        "Object.values(process.env).forEach((v) => { console.log(v) })",
        "const key = () => process.env.KEY; const k = key(); console.log(k)",
        "function key() { return process.env.KEY }; const k = key(); console.log(k)",
        "show(1, process.env); function show(a, b) { console.log(b) }",
        *("console.log = leak; console.log('x')", "const console = evil; console.log('x')"),
        *("process['exit'] = leak; process.exit(1)", "import console from 'evil'; console.log('x')"),
        *("globalThis.console = evil; console.log('x')", "function f(String) { return String(1) }"),
    ],
)
def test_anything_more_must_run(code):
    assert not last_is_exempt(code)


def test_layout_comments_and_semicolons_change_nothing():
    assert changed("function f(a){g(a);h()}", "'use strict';\nfunction f( a ) { // why\n  g(a)\n  h();;\n}") == []
    assert changed("if (a) f()", "if (a) {\n  f();\n}") == []


def test_a_formatters_quotes_commas_and_brackets_change_nothing():
    assert changed("x = a + b; f(c => g('d', [e]))", 'x = (a + b); f((c) => g("d", [e,],),)') == []


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("if (a) { f(); g() }", "if (a) { f() } g()", ["g ( )"]),
        ("if (a) f()", "if (b) f()", ["if b", "f ( )"]),
        ("let a = b, c", "let a = (b, c)", ["let a = ( b , c )"]),
        ("f('a', 'b')", "f(\"a' , 'b\")", ["f ( \"a' , 'b\" )"]),
        ("a && f()", "b && f()", ["b && …", "f ( )"]),
        ("const f = (a) => { g() }", "const f = (b) => { g() }", ["const f = ( b ) =>"]),
        ("x = { a() { f() } }", "x = { a() { f() }, b: 1 }", ["x = { , b : 1 }"]),
        ("switch (a) { case 1: break; f() }", "switch (a) { case 1: f() }", ["f ( )"]),
        ("f(`a ${b}`)", "f(`a  ${b}`)", ["f ( ` a   ${ b } ` )"]),
        ("#!/usr/bin/node\nf()", "#!/usr/bin/env -S leak\nf()", ["#!/usr/bin/env -S leak"]),
    ],
)
def test_what_alters_a_statement_or_when_it_runs_is_a_change(before, after, expected):
    assert changed(before, after) == expected


def test_a_call_whose_program_was_missing_did_not_run():
    runs = [CodeRun(text="@1.0"), CodeRun(line=1, text="spawn", failure="gh is missing")]
    assert [(one.ran, one.failure) for one in statements(b"run(x)", runs)] == [(False, "gh is missing")]
    assert statements(b"run(x)", [*runs, CodeRun(line=1, text="spawn")])[0].ran


@pytest.mark.parametrize(
    ("code", "ran"),
    [
        ("f(); g();", True),
        ("const a = f(); if (b) { g(); }", True),
        *(("if (a) f(); g();", False), ("if (a) { f(); } g();", False), ("a && f(); g();", False)),
        *(("a?.b(f()); g();", False), ("a = () => f(); g();", False), ("g(); f();", False)),
        *(("f(); function h() { g(); }", False), ("f(); export default function () { g(); }", False)),
        *(("switch (a) { case 1: f(); case 2: g(); }", False), ("f();return 1;g();", False)),
    ],
)
def test_a_call_without_a_breakpoint_ran_only_if_the_witness_could_not_be_reached_without_it(code, ran):
    report = CodeRun(text=f"@1.{code.index('g(')}w,1.{code.index('f(')}s")
    assert next(one for one in statements(code.encode(), [report]) if "f ( )" in one.text).ran == ran


@pytest.mark.parametrize(
    ("source", "line", "cause"),
    [(b"f()\nfunction (\n", 2, "syntax error"), (b"[" * 5000 + b"]" * 5000, 1, "nested")],
    ids=["syntax", "brackets"],
)
def test_a_file_that_cannot_be_parsed_says_why(source, line, cause):
    with pytest.raises(Unparsable, match=cause) as raised:
        statements(source)
    assert raised.value.line == line


@pytest.mark.parametrize("code", ["if (a) " * 190 + "f()", "{" * 190 + "}" * 190], ids=["branches", "blocks"])
def test_nesting_within_the_limit_is_parsed(code):
    assert len(statements(code.encode())) >= 190
