"""Node in a real trial reports the skill's statements that it runs, and no others."""

import asyncio

import pytest
from line_reports import FOLDER, hooked_spec, marked_lines, run_trials, runs_of, unrun_lines

from builders import events, output, write_skill
from skill_oracle.oracle.config import Config
from skill_oracle.oracle.coverage.languages.javascript.statements import statements
from skill_oracle.oracle.dependencies.installer import DependencyInstaller
from skill_oracle.oracle.skills.skill import parse
from skill_oracle.proto.bundle import pack
from skill_oracle.sandbox.backends.embedded.backend import EmbeddedBackend
from skill_oracle.sandbox.world.layers.build import with_layer

FORMS = """#!/usr/bin/env node
"use strict";
const fs = require("fs");
function f() { return 1; }
var unset;
let x;
if (process.env.CI) f(); // unrun
if (!f()) x = 1; // unrun
process.env.CI && f(); // unrun
x = f() ? 1 : f(); // unrun
x ??= f(); // unrun
unset?.(); // unrun
unset?.method(f()); // unrun
const never = () => f(); // unrun
[].forEach((one) => f(one)); // unrun
[1].forEach((one) => { f(one); });
function uncalled() { x = 2; } // unrun
function given(a = f()) { return a; } // unrun
given(1);
function early(a){if(a)return 1;f()}early(1); // unrun
const o = { m() { return o; }, delete() {}, get size() { x = 3; }, plain: function () { f(); } };
o.m(f()).m().delete(); o["m"](); (f)(); f`x`; o?.m?.(); o.size; o.plain(); f(...[1]);
class Parent { static made = f(); #own() {} constructor() { this.#own(); } }
class Child extends Parent { size = f(); constructor() { super(); } unused() {} }
class Idle { size = f(); } // unrun
new Child;
x = "é😀"; f(); !x && f(); // unrun
x = `é😀${f()}`; f();
try { f(fs.readFileSync("/absent")); } catch {} // unrun
try { new Date(unset.x); } catch {} // unrun
try { o.m(JSON.parse("{")); } catch {} // unrun
try { notDefined(); } catch {} // unrun
try {
  JSON.parse("a call that throws has run");
  x = 4; // unrun
} catch (error) {
  f();
} finally {
  f();
}
function tolerant() { try { JSON.parse("{"); } catch { return 1; } }
f(tolerant());
function call(back) { back(); }
try { call(() => { JSON.parse("{"); }); } catch {}
try {
  require("left-pad"); // unrun
} catch {}
outer: for (let i = 0; i < 3; i++) {
  for (const key in o) continue outer;
}
while (true) break;
do x = 5; while (!f());
switch (f()) {
  case 0:
    f(); // unrun
  case 1:
    f();
    break;
  default:
    x = 6; // unrun
}
if (!f()) {
  throw new Error(`bad ${x}`);
} else if (f()) {
  function inner() {}
  x = 7;
} else {
  function other() {} // unrun
  x = 8; // unrun
}
function* items() { yield f(); }
f(...items());
async function main() {
  try {
    f(await fs.promises.readFile("/absent")); // unrun
  } catch {}
  f(await f());
  await import("path");
  try {
    await import("absent-package"); // unrun
  } catch {}
  const last = f(await f());
}
main().then(() => {
  console.log("done");
  f(process.exit(0)); // unrun
  f(); // unrun
});
"""
MODULE = """import { readFileSync } from "node:fs";
import double, { unit } from "./helper.mjs";
export const answer = double(unit);
String(await double(1));
readFileSync("/absent/input.csv"); // unrun
double(2); // unrun
"""
HELPER = """export default function (n) { return n * 2; }
export const unit = 1;
export function unused() {
  return String(process.env.HOME); // unrun
}
export { unit as one };
export * from "node:os";
"""
ONE_SKIPPED = 'const é = "é\u2028"; String(é);\nif (!é) String(é); // unrun\nString(é);\n'
# These make a block long, so that its statements run without breakpoints.
RUN, UNRUN = "String(1);\n" * 60, "String(1); // unrun\n" * 60
LONG_FORMS = f"""let x, unset;
{RUN}unset?.(String(1)); // unrun
x = unset && String(1); // unrun
const {{ length = String(1) }} = "a"; // unrun
const never = () => String(1); // unrun
x = `${{String(1)}}; }}`.split(/[;{{]/)
  .join()
if (unset)
  String(1); // unrun
String(1)
hoisted();
try {{
{RUN}require("left-pad"); // unrun
{UNRUN}}} catch {{}}
switch (2) {{
case 1:
{UNRUN}case 2:
{RUN}}}
for (const one of {{ [Symbol.iterator]: () => ({{ next: () => ({{}}), return() {{ throw 1; }} }}) }}) {{
{RUN}if (!unset) break;
{UNRUN}}}
{UNRUN}function hoisted() {{
{RUN}if (!unset) return;
{UNRUN}}}
"""
FILES = {
    "forms.js": FORMS,
    "module.mjs": MODULE,
    "helper.mjs": HELPER,
    "missing.mjs": 'import sharp from "sharp"; // unrun\nsharp(); // unrun\n',
    "missing.cjs": 'String(1);\nconst sharp = require("sharp"); // unrun\nsharp(); // unrun\n',
    "bom.js": "\ufeff" + ONE_SKIPPED,
    "bom.mjs": "\ufeff" + ONE_SKIPPED,
    "crlf.js": ONE_SKIPPED,
    "required.js": ONE_SKIPPED,
    "killed.js": 'let x = 1;\nprocess.kill(process.pid, "SIGKILL");\nx = 2; // unrun\n',
    "workers.js": """const threads = require("worker_threads");
if (!threads.isMainThread) String("thread");
else if (process.send) String("child");
else { new threads.Worker(__filename); require("child_process").fork(__filename); }
""",
    "a.test.js": 'require("node:test")("it", () => {\n  require("assert").ok(1);\n});\n',
    "spawns.js": 'function run(name) {\n  require("child_process").execSync(name);\n}\nrun("true");\n',
    "loop.js": "for (let n = 0; n < 1e6; n++) String(n);\n",
    "pages.js": "".join(f"function f{n}() {{ return 1; }}\n" for n in range(600)) + "String(1);\n",
    "long.js": "String(1);\n" * 1100,
    "long_forms.js": LONG_FORMS,
    "long_throws.js": f'{RUN}JSON.parse("{{"); // unrun\n{UNRUN}',
    "long_exits.js": f"const quit = process.exit;\n{RUN}String(quit(0)); // unrun\n{UNRUN}",
    "long_calls.js": f"function main() {{ process.exit(0); }}\n{RUN}main();\n{UNRUN}",
    "long_getter.js": f"const o = {{ get m() {{ process.exit(0); }} }};\n{RUN}o.m(); // unrun\n{UNRUN}",
    "long_killed.js": f'{RUN}process.kill(process.pid, "SIGKILL");\n{UNRUN}',
    "long_waits.mjs": f"{RUN}await new Promise(Boolean);\n{UNRUN}",
    "branches.js": "if (String(1)) String(1); // unrun\n" * 550,
}
SAVED = {**FILES, "crlf.js": ONE_SKIPPED.replace("\n", "\r\n")}


@pytest.fixture(scope="module")
def with_node(tmp_path_factory):
    """Makes a script's spec, with a layer that has Node."""
    skill = parse(pack(write_skill(tmp_path_factory.mktemp("skill"), files={"a.js": ""})), "skill")
    installer = DependencyInstaller(Config())
    asyncio.run(installer.prepare(skill, EmbeddedBackend()))
    return lambda script: with_layer(hooked_spec(script, SAVED), installer.layer(skill))


@pytest.fixture(scope="module")
def trace(with_node):
    scripts = " ".join(name for name in FILES if name not in ("helper.mjs", "required.js", "a.test.js"))
    script = f"""cd $S; for s in {scripts}; do node $s; done; node --test a.test.js >&2
        cd /workspace; echo "require('$S/required.js')" >other.js; node other.js"""
    return run_trials(EmbeddedBackend(), with_node(script))[0]


def found(trace, name):
    return statements(SAVED[name].encode(), runs_of(trace, name))


@pytest.mark.parametrize("name", FILES)
def test_exactly_the_marked_lines_did_not_run(trace, name):
    assert unrun_lines(found(trace, name)) == marked_lines(FILES[name]), output(trace, "stderr")


@pytest.mark.parametrize(
    ("name", "failures"),
    [
        ("missing.mjs", ["the module sharp is missing"] * 2),
        ("missing.cjs", ["the module sharp is missing"]),
        ("module.mjs", ["Error: ENOENT: no such file or directory, open '/absent/input.csv'"]),
        ("long_forms.js", ["the module left-pad is missing"]),
        (
            "branches.js",
            ["a function or its top level has 1000 statements and calls that branch or wait, too many to follow"]
            * 1100,
        ),
        (
            "forms.js",
            [
                "ReferenceError: notDefined is not defined",
                *("the module left-pad is missing", "the module absent-package is missing"),
            ],
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_cause_is_named(trace, name, failures):
    assert [one.failure for one in found(trace, name) if one.failure] == failures


def test_every_call_on_the_stack_is_reported_just_before_a_program_starts(trace):
    process = next(event.process for event in trace.events if event.code.path == f"{FOLDER}/spawns.js")
    spawn = next(index for index, event in enumerate(trace.events) if event.spawn.parent == process)
    before = [event.code for event in trace.events[:spawn] if event.process == process and event.HasField("code")]
    assert [(run.line, run.text) for run in before[-2:]] == [(4, "spawn"), (2, "spawn")]


def test_reports_are_made_once_and_only_about_the_skill(trace):
    assert len(runs_of(trace, "loop.js")) < 5
    assert all(run.path.startswith(FOLDER) for run in events(trace, "code"))
    assert output(trace) == "done\n"
    assert not trace.gaps


def test_on_every_backend_the_hook_reports_and_changes_nothing(with_node, trial):
    script = "node $S/missing.cjs 2>/tmp/a; NODE_OPTIONS= node $S/missing.cjs 2>/tmp/b; cmp /tmp/a /tmp/b && echo same"
    trace = trial.of(with_node(script))
    assert unrun_lines(found(trace, "missing.cjs")) == [2, 3]
    assert output(trace) == "same\n"
    assert not trace.gaps
