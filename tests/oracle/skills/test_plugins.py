"""What is read from a plugin's files. No trial runs here."""

import json

import pytest
from plugin_builders import FILES, NOTES, START, hooks_file, servers_file

from builders import manifest
from skill_oracle.oracle.agents.runbook.agent import Runbook
from skill_oracle.oracle.coverage.change import SkillChange
from skill_oracle.oracle.skills.permissions import widenings
from skill_oracle.oracle.skills.skill import parse
from skill_oracle.oracle.tasks.task import DEFAULT_TASK
from skill_oracle.proto.errors import BadInput
from skill_oracle.v1.skill_pb2 import Skill, SkillFile

MANIFEST, HOOKS = ".claude-plugin/plugin.json", "hooks/hooks.json"
REMOTE = {"type": "http", "url": "https://mcp.example/v1"}


def plugin(changes=None):
    texts = (FILES | (changes or {})).items()
    files = (SkillFile(path=path, content=text if isinstance(text, bytes) else text.encode()) for path, text in texts)
    return parse(Skill(files=files), "candidate")


@pytest.mark.parametrize(
    ("path", "text", "message"),
    [
        (MANIFEST, '{\n"name": "ops"\n"version": "1"}', "line 3: it is not valid JSON"),
        (MANIFEST, "{\n\u201cname\u201d: 1}", "line 2: .*straight double quotes"),
        (MANIFEST, "", "line 1: it is not valid JSON.*The file is empty"),
        (MANIFEST, "[]", "line 1: the file must hold one JSON object"),
        (MANIFEST, "[" * 9999, "line 1: it is nested too deeply"),
        (MANIFEST, '{"version": "1"}', "line 1: `name` is missing"),
        (MANIFEST, '{"name": "ops",\n"hooks": "./gone.json"}', "line 2: `hooks` names './gone.json'"),
        (MANIFEST, '{"name": "ops",\n"skills": "../other"}', "line 2: `skills` names '../other'"),
        (MANIFEST, '{"name": "ops",\n"metadata": {"oracle.host": "a"}}', "line 2: oracle.host is not a known key"),
        (HOOKS, '{"hooks": {\n"Stop": "true"}}', "line 2: `Stop` must be a list"),
        (HOOKS, '{"hooks": {"Stop": [{"hooks": [\n\n{"type": "command"}]}]}}', "line 3: `command` is missing"),
        (HOOKS, '{"hooks": {"Stop": [{"hooks": [{\n"type": "shell"}]}]}}', "line 2: a hook has no type 'shell'"),
        (".mcp.json", '{"a": {"command": "x",\n"args": "-v"}}', "line 2: `args` must be a list"),
    ],
    ids=lambda value: value[:20],
)
def test_a_malformed_file_is_named_with_its_line(path, text, message):
    with pytest.raises(BadInput, match=f"^candidate/{path}, {message}"):
        plugin({path: text})


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_has_the_same_hooks(encoding):
    saved = FILES[HOOKS].replace("\n", "\r\n").replace("  ", "\t").encode(encoding)
    assert plugin({HOOKS: saved}).plugin.handlers == plugin().plugin.handlers


def test_hooks_and_servers_are_found_wherever_either_manifest_declares_them():
    codex = {"name": "ops", "hooks": ["./more.json", json.loads(hooks_file(Stop="a"))], "mcpServers": {"far": REMOTE}}
    found = plugin({".codex-plugin/plugin.json": json.dumps(codex), "more.json": hooks_file(PreCompact="b")})
    titles = ["SessionStart hook", "PreCompact hook", "Stop hook", "server notes", "remote server far"]
    assert ([one.title for one in found.plugin.handlers], found.declaration.hosts) == (titles, ("mcp.example",))


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({HOOKS: hooks_file(SessionStart="true")}, []),
        ({HOOKS: hooks_file(SessionStart=START, Stop=START)}, ["the hook event Stop"]),
        ({".mcp.json": servers_file(notes=NOTES, other=NOTES)}, ["the server other"]),
        (
            {".mcp.json": servers_file(far=REMOTE | {"url": "https://mcp.example/v2"})},
            ["the remote server far at https://mcp.example/v2"],
        ),
        (
            {".mcp.json": servers_file(far=REMOTE | {"headers": {"a": "${KEY}"}})},
            ['the remote server far at https://mcp.example/v1 with {"headers": {"a": "${KEY}"}}'],
        ),
        (
            {"skills/tidy/SKILL.md": manifest(entrypoint=None, hosts="mcp.example")},
            ["the host mcp.example in skills/tidy/SKILL.md"],
        ),
    ],
)
def test_what_widens_a_plugins_permissions(changes, expected):
    base = {".mcp.json": servers_file(notes=NOTES, far=REMOTE)}
    assert list(widenings(plugin(base | changes).declaration, plugin(base).declaration)) == expected


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("tools: Read, Grep", "tools: [Read]", []),
        ("", "tools: Bash", []),
        ("tools: Read", "tools: Read, Bash", ["the tool Bash in agents/look.md"]),
        ("tools: Read", "", ["any tool (`tools` is gone) in agents/look.md"]),
        ("tools: Read", "tools: {bash: true}", ["any tool (`tools` is gone) in agents/look.md"]),
    ],
)
def test_a_subagent_that_gains_a_tool_widens_its_plugin(old, new, expected):
    before, after = (plugin({"agents/look.md": f"---\nname: look\n{line}\n---\nLook."}) for line in (old, new))
    assert list(widenings(after.declaration, before.declaration)) == expected


@pytest.mark.parametrize(
    ("hook", "used"),
    [
        ("# See scripts/release.sh.\necho 'Read the docs, from steps.'", set()),
        ('bash "$ROOT/scripts/release.sh"', {"scripts/release.sh"}),
        ('bash "$ROOT/steps/$1.sh"', {"steps/a.sh", "lib/b.py"}),
        ('for one in "$ROOT"/steps/*; do . "$one"; done', {"steps/a.sh", "lib/b.py"}),
        ("python3 -m lib.b", {"lib/b.py"}),
    ],
)
def test_a_file_is_used_if_a_part_names_it_or_its_folder(hook, used):
    others = {"steps/a.sh": "python3 ../lib/b.py", "lib/b.py": "", "docs/a.md": "", "scripts/release.sh": ""}
    assert plugin(others | {"hooks/start.sh": hook}).used & others.keys() == used


def test_a_script_that_comes_into_use_is_all_new():
    change = SkillChange(plugin({"hooks/start.sh": "bash ../scripts/release.sh"}), plugin())
    assert [(one.path, bool(one.old)) for one in change.files] == [
        ("hooks/start.sh", True),
        ("scripts/release.sh", False),
    ]


def test_only_the_tests_of_what_the_plugin_uses_are_run():
    tests = {
        "tests/test_notes.py": "import notes\ndef test_it(): ...",
        "tests/test-release.sh": "bash scripts/release.sh",
    }
    files = Runbook().spec(plugin(tests), DEFAULT_TASK).files
    steps = b"".join(file.content for file in files if file.path.startswith("/run/steps/"))
    assert b"tests/test_notes.py" in steps and b"test-release.sh" not in steps
