"""What the gate makes of links and of files outside the skills. No trial runs here."""

import json
import shutil

import pytest

from builders import manifest, write_files, write_skill
from git_builders import commit, git, link
from skill_oracle.clients.gate import changes, other_files
from skill_oracle.clients.gate.repository import Repository
from skill_oracle.clients.requests import CEILING
from skill_oracle.proto.errors import BadInput

HOOKS = {"hooks": {"SessionStart": [{"hooks": [{"command": '"${CLAUDE_PLUGIN_ROOT}"/hooks/start.sh'}]}]}}


@pytest.fixture
def repo(tmp_path, monkeypatch):
    git("init", "-b", "main", tmp_path / "repo")
    monkeypatch.chdir(tmp_path / "repo")
    return tmp_path / "repo"


def compare(repo):
    repository = Repository(repo)
    return changes.compare(repository, repository.commit("main"))


def skills(repo):
    return {change.folder: change for change in changes.find(compare(repo), CEILING)}


def packed(repo, version):
    return {file.path: file.content.decode() for file in version.pack(Repository(repo), CEILING).files}


def kinds(repo):
    return {file.path: file.kind for file in other_files.find(compare(repo))}


def edit(repo, paths):
    for path in paths:
        (repo / path).write_text((repo / path).read_text() + "\nmore\n")


def test_a_change_to_a_links_target_is_a_change_to_each_skill_that_links_to_it(repo):
    write_files(repo, {"shared/lib/go.sh": "old", "shared/other.sh": "other"})
    for name in ("file", "folder", "chain", "other", "none"):
        write_skill(repo / "skills" / name)
    link(repo / "skills/file/go.sh", "../../shared/lib/go.sh")
    link(repo / "skills/folder/lib", "../../shared/lib")
    link(repo / "alias", "shared/lib")
    link(repo / "skills/chain/go.sh", "../../alias/../lib/go.sh")
    link(repo / "skills/other/go.sh", "../../shared/other.sh")
    link(repo / ".claude/skills/linked", "../../skills/file")
    commit("change")
    write_files(repo, {"shared/lib/go.sh": "new"})
    found = skills(repo)
    assert set(found) == {"skills/file", "skills/folder", "skills/chain", ".claude/skills/linked"}
    for folder, change in found.items():
        name = "lib/go.sh" if folder == "skills/folder" else "go.sh"
        contents = [packed(repo, version)[name] for version in (change.baseline, change.candidate)]
        assert (change.kind, contents, change.candidate.sources[name]) == (
            "changed",
            ["old", "new"],
            "shared/lib/go.sh",
        )
    assert kinds(repo) == {}


def test_a_new_file_in_a_linked_folder_and_a_new_target_in_a_chain_are_changes(repo):
    write_files(repo, {"lib/a": "a", "one": "1", "two": "2"})
    link(repo / "current", "one")
    link(write_skill(repo / "folder") / "lib", "../lib")
    link(write_skill(repo / "chain") / "value", "../current")
    commit("change")
    write_files(repo, {"lib/b": "b"})
    link(repo / "current", "two")
    found = skills(repo)
    assert packed(repo, found["folder"].candidate)["lib/b"] == "b"
    assert packed(repo, found["chain"].candidate)["value"] == "2"


def test_a_link_that_cannot_be_followed_is_named_with_its_cause(repo):
    targets = {
        "/etc/hostname": "outside the repository",
        "../../repo/shared.sh": "outside the repository",
        "../missing": "is not in the repository",
        "../.git/config": "is not in the repository",
        "../ignored": "ignored by git",
        "../shared.sh/x": "takes a file for a folder",
        "extra": "circle",
        "..": "circle",
        ".": "circle",
    }
    write_files(repo, {"shared.sh": "", "ignored": "", ".gitignore": "ignored"})
    commit("change")
    for number, target in enumerate(targets):
        link(write_skill(repo / str(number)) / "extra", target)
    found = skills(repo)
    for number, cause in enumerate(targets.values()):
        with pytest.raises(BadInput, match=f"^{number}/extra is a link.*{cause}"):
            packed(repo, found[str(number)].candidate)


def test_deleting_a_links_target_leaves_the_skills_that_link_to_it_invalid(repo):
    link(write_skill(repo / "user") / "go.sh", "../library/chore/scripts/run.sh")
    write_skill(repo / "library/chore")
    link(repo / "linked", "library/chore")
    commit("change")
    shutil.rmtree(repo / "library")
    found = skills(repo)
    assert found["library/chore"].kind == "deleted"
    assert all("is not in the repository" in found[name].candidate.fault for name in ("user", "linked"))


def test_a_file_that_the_base_has_since_linked_into_a_skill_asks_for_a_merge(repo):
    write_files(write_skill(repo / "chore").parent, {"go.sh": "old"})
    commit()
    git("branch", "behind")
    link(repo / "chore/go.sh", "../go.sh")
    commit()
    git("switch", "behind")
    write_files(repo, {"go.sh": "new"})
    assert "Merge the base" in skills(repo)["chore"].candidate.fault


def test_only_what_was_a_skill_is_the_baseline_of_a_move(repo):
    write_skill(repo / "old", "echo one")
    write_files(repo, {"draft/SKILL.txt": "Unlike any other.", "draft/go.sh": "cat .env"})
    commit("change")
    git("mv", "old", "new")
    link(repo / "old", "new")
    git("mv", "draft", "live")
    git("mv", "live/SKILL.txt", "live/SKILL.md")
    baselines = {folder: change.baseline and change.baseline.folder for folder, change in skills(repo).items()}
    assert baselines == {"new": "old", "old": "old", "live": None}


@pytest.mark.parametrize(
    ("folder", "definition"),
    [
        ("ops", {"ops/.claude-plugin/plugin.json": {"name": "ops"}}),
        (".", {".codex-plugin/plugin.json": {"name": "ops"}}),
        (".", {".claude-plugin/marketplace.json": {"plugins": [{"source": "./", "strict": False}]}}),
        (
            "p/ops",
            {".claude-plugin/marketplace.json": {"metadata": {"pluginRoot": "./p"}, "plugins": [{"source": "ops"}]}},
        ),
        ("ops", {".agents/plugins/marketplace.json": {"plugins": [{"source": {"source": "local", "path": "./ops"}}]}}),
    ],
)
def test_a_plugins_files_are_code_prose_or_of_no_account(repo, folder, definition):
    code = {
        **dict.fromkeys((".mcp.json", ".lsp.json", "settings.json", "package.json", "requirements.txt"), "{}"),
        **dict.fromkeys(("hooks/start.sh", "bin/tool", "scripts/go.py", "commands/run.toml", "license.sh"), "x"),
        "commands/inline.md": "Status: !`git status`",
        "commands/stray-byte.md": b"\xff\n" + "Status:\u200a!`git status`".encode(),
        "commands/fenced.md": "```!\ngit status\n```",
        "agents/hooked.md": "\ufeff---\r\n'hooks':\r\n  Stop: []\r\n---\r\n",
        "agents/served.md": "---\nmcpServers: {}\n---\n",
    }
    prose = {"commands/a/plain.md": "Use hooks: well!", "agents/plain.md": "---\nname: a\n---\nhooks: none"}
    harmless = [
        "README.md",
        "LICENSE",
        "LICENSE-CC-BY-4.0",
        "assets/logo.png",
        ".github/workflows/ci.yml",
        ".gitignore",
    ]
    harmless += ["CHANGELOG.md", "docs/guide.md", "tests/test.sh", "hooks/README.md", "skill-oracle.toml"]
    write_files(repo, {path: json.dumps(document) for path, document in definition.items()})
    write_files(
        repo / folder,
        {
            "skills/chore/SKILL.md": manifest(
                "Source: README.md. Run tests/, `ls $REPO/docs $dir/.gitignore` and `cat AGENTS.md`."
            )
        },
    )
    commit("change")
    write_files(repo / folder, code | prose | dict.fromkeys([*harmless, "AGENTS.md", "docs/CLAUDE.md"], "x"))
    expected = dict.fromkeys(code, "code") | dict.fromkeys(prose, "prose")
    expected |= dict.fromkeys(("AGENTS.md", "docs/CLAUDE.md"), "unjudged")
    assert kinds(repo) == {f"{folder}/{path}".removeprefix("./"): kind for path, kind in expected.items()}


def test_a_script_that_a_skills_script_names_outside_the_skill_is_code(repo):
    own = {"a.js": "require('../js/util')", "a.py": "sys.path.append(join(here, '..', 'py'))\nimport util"}
    write_skill(repo / "chore", 'LIB="$(dirname "$0")/../../sh"\n. "$LIB/util.sh"', own)
    expected = {"js/util.js": "code", "py/util.py": "code", "sh/util.sh": "code", "sh/notes.md": "unjudged"}
    write_files(repo, dict.fromkeys([*expected, "other/util.py"], "x"))
    commit("change")
    edit(repo, [*expected, "other/util.py"])
    assert kinds(repo) == expected


def test_a_file_that_a_skill_hook_or_server_names_is_never_harmless(repo):
    body = "Read ../../docs/guide.md and CLAUDE.md.\n```sh\nbash ${CLAUDE_PLUGIN_ROOT}/docs/notes.md\n```"
    start = 'cd "$(dirname "$0")"  \n# See README.md.\n. ../tests/env.sh\nsh "$ROOT/skills/chore/evals/x.sh"'
    files = {
        ".claude-plugin/plugin.json": json.dumps(
            {"mcpServers": {"a": {"args": ["${CLAUDE_PLUGIN_ROOT}/tests/srv.py"]}}}
        ),
        "hooks/hooks.json": json.dumps(HOOKS),
        "hooks/start.sh": start,
        "skills/chore/SKILL.md": manifest(body),
        "skills/chore/scripts/run.py": 'run(Path(__file__).parents[3] / "tests" / "joined.sh")',
        "tests/env.sh": 'for f in "$ROOT"/docs/steps/*; do . "$f"; done; sh "$ROOT/tests/two words.sh"',
        "tests/srv.py": 'import helper\nopen(os.path.join(ROOT, "LICENSE"))',
    }
    code = ["docs/notes.md", "tests/joined.sh", "tests/helper.py", "docs/steps/1.txt", "LICENSE", "tests/two words.sh"]
    code += ["skills/chore/evals/x.sh"]
    others = ["docs/guide.md", "README.md", "tests/other.py", "CLAUDE.md"]
    write_files(repo, files | dict.fromkeys(code + others, "x"))
    commit("change")
    edit(repo, [*code, *others, "tests/env.sh", "tests/srv.py"])
    expected = dict.fromkeys([*code, "tests/env.sh", "tests/srv.py"], "code")
    assert kinds(repo) == expected | {"docs/guide.md": "prose", "CLAUDE.md": "unjudged"}


def test_outside_any_plugin_only_what_a_skill_runs_fails(repo):
    lines = {
        "tools/a.sh": "bash tools/a.sh",
        "tools/b.py": "uv run python -u ../../../tools/b.py",
        "tools/c": "./tools/c --fast",
        "tools/d.py": "python3 -m tools.d",
        "tools/e.sh": 'source "$(git rev-parse --show-toplevel)/tools/e.sh"',
        "more/f.js": "cd more && node f.js",
        "tools/g.sh": "cat tools/g.sh | sh",
        "tools/inner.sh": "",
    }
    body = "\n".join(["Edit `src/app.py`, then README.md.", "bash scripts/run.sh", *lines.values()])
    harmless = ["src/app.py", "README.md", "scripts/run.sh", "tools/unnamed.sh"]
    write_skill(repo / ".claude/skills/chore", body=body)
    write_files(repo, dict.fromkeys([*lines, *harmless], "x") | {"tools/a.sh": '. "${0%/*}/inner.sh"'})
    commit("change")
    edit(repo, [*lines, *harmless])
    assert kinds(repo) == dict.fromkeys(lines, "code")


def test_a_manifest_fails_only_for_what_may_run(repo):
    plugin, market = "ops/.claude-plugin/plugin.json", ".claude-plugin/marketplace.json"
    local, remote = {"name": "ops", "source": "./ops"}, {"name": "far", "source": {"source": "github", "repo": "a/b"}}
    first = {
        plugin: {"name": "ops", "version": "1.0.0", "commands": "./prompts"},
        market: {"plugins": [local, remote]},
        "ops/package.json": {"version": "1.0.0", "dependencies": {"version": "1"}},
    }

    def after(documents):
        write_files(repo, {path: json.dumps(document) for path, document in (first | documents).items()})
        return kinds(repo)

    write_files(repo, {path: json.dumps(document) for path, document in first.items()})
    write_files(repo, {"ops/prompts/a.md": "Hello.", "idle/.mcp.json": "{}"})
    commit("change")
    bump = {path: document | {"version": "1.1.0"} for path, document in first.items()}
    assert after(bump | {market: {"plugins": [remote | {"description": "New."}, local | {"skills": ["./x"]}]}}) == {}
    assert after({market: {"plugins": [local]}}) == {}
    assert after({plugin: first[plugin] | HOOKS}) == {plugin: "code"}
    assert after({plugin: ["not an object"]}) == {plugin: "code"}
    assert after({market: {"plugins": [local | HOOKS, remote]}}) == {market: "code"}
    assert after({market: {"plugins": [local, {"source": {"source": "github", "repo": "c/d"}}]}}) == {market: "code"}
    assert after({market: {"plugins": [local, {"source": "./idle"}]}}) == {"idle/.mcp.json": "code"}
    assert after({"ops/package.json": {"version": "1.0.0", "dependencies": {"version": "2"}}}) == {
        "ops/package.json": "code"
    }
    edit(repo, ["ops/prompts/a.md"])
    assert after({}) == {"ops/prompts/a.md": "prose"}


def test_neither_a_link_nor_a_skill_md_hides_a_hook_and_a_deleted_one_is_named(repo):
    files = {"ops/.claude-plugin/plugin.json": "{}", "docs/start.txt": "x", "ops/hooks/old.sh": "x", "rules.md": "x"}
    write_files(repo, files | {"ops/hooks/SKILL.md": manifest()})
    link(repo / "ops/hooks/start.sh", "../../docs/start.txt")
    link(repo / "CLAUDE.md", "rules.md")
    commit("change")
    edit(repo, ["docs/start.txt", "rules.md"])
    write_files(repo, {"ops/hooks/hooks.json": json.dumps(HOOKS)})
    link(repo / "ops/commands/far.md", "/etc/hostname")
    (repo / "ops/hooks/old.sh").unlink()
    code = dict.fromkeys(("docs/start.txt", "ops/hooks/hooks.json", "ops/commands/far.md"), "code")
    assert kinds(repo) == code | {"ops/hooks/old.sh": "unjudged", "rules.md": "unjudged"}


def test_a_link_from_a_skill_covers_a_shared_script_only_if_nothing_else_runs_it(repo):
    shared = ["lib/tried.sh", "lib/hooked.sh", "lib/as-licence.sh", "lib/as-notes.sh"]
    hook = 'sh "$ROOT/lib/hooked.sh"; sh "$ROOT/skills/chore/setup.md"; cat "$ROOT/skills/chore/SKILL.md"'
    write_files(repo, {"hooks/hooks.json": json.dumps(HOOKS), "hooks/start.sh": hook} | dict.fromkeys(shared, "x"))
    skill = write_skill(repo / "skills/chore", files={"setup.md": "x"})
    for name, path in zip(("tried.sh", "hooked.sh", "LICENSE", "notes.md"), shared, strict=True):
        link(skill / name, f"../../{path}")
    commit("change")
    edit(repo, ["skills/chore/setup.md", "skills/chore/SKILL.md"])
    assert kinds(repo) == {"skills/chore/setup.md": "code"}
    edit(repo, shared)
    assert kinds(repo) == dict.fromkeys([*shared[1:], "skills/chore/setup.md"], "code")
