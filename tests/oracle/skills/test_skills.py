"""Reading SKILL.md, and the permissions precheck."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from builders import write_files
from skill_oracle.oracle.agents.runbook.markdown import blocks
from skill_oracle.oracle.skills.permissions import Declaration, widenings
from skill_oracle.oracle.skills.skill import parse
from skill_oracle.proto.errors import BadInput
from skill_oracle.v1.skill_pb2 import Skill, SkillFile

CLEAN = """---
name: chore
description: Does a chore.
allowed-tools: Bash(git status:*) Read
metadata:
  oracle.entrypoint: "bash scripts/run.sh"
  oracle.hosts: "*.cdn.example api.example"
  oracle.paths: "~/reports/**"
  oracle.commands: "git python3"
---

Run it.

```bash
echo hello
```
"""
DECLARED = Declaration(
    "bash scripts/run.sh",
    ("*.cdn.example", "api.example"),
    ("~/reports/**",),
    ("git", "python3"),
    ("Bash(git status:*)", "Read"),
)


def read(text, path="SKILL.md"):
    content = text if isinstance(text, bytes) else text.encode()
    return parse(Skill(files=[SkillFile(path=path, content=content)]), "candidate")


IRREGULAR = {
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-32": CLEAN.encode("utf-32"),
    "two boms": "\ufeff\ufeff" + CLEAN,
    "no-break spaces": CLEAN.replace("  oracle", "\xa0\xa0oracle").replace(" python3", "\xa0python3"),
    "no-break space after the dashes": CLEAN.replace("---\n", "---\xa0\n"),
    "curly quotes": CLEAN.replace(': "', ": “").replace('"', "”"),
    "windows-1252": CLEAN.replace("a chore", "a ch\xf4re").encode("cp1252"),
    "blank lines first": "\n\n" + CLEAN,
    "spaces after the dashes": CLEAN.replace("---\n", "--- \n"),
    "unquoted colon": CLEAN.replace("Does a chore.", "Use when: asked. Note: [x"),
    "dashes in a value": CLEAN.replace("Does a chore.", "Does --- a chore."),
    "dashes in a block": CLEAN.replace("Does a chore.", "|\n  Does\n  ---\n  a chore."),
    "dashes alone in quotes": CLEAN.replace("Does a chore.", '"Does\n---\na chore."'),
    "no name": CLEAN.replace("name: chore\n", ""),
    "extra keys": CLEAN.replace("name:", "version: 1.0\ntags: [a, b]\ndate: 2026-13-45\nname:"),
    "nested metadata": CLEAN.replace("metadata:", "metadata:\n  owner:\n    team: [a, b]"),
    "nested declaration": CLEAN.replace("metadata:", "metadata:\n  oracle:").replace("  oracle.", "    "),
    "lists": CLEAN.replace('"git python3"', "[git, python3]").replace(
        "Bash(git status:*) Read", "[Bash(git status:*), Read]"
    ),
    "commas": CLEAN.replace(") Read", "), Read").replace("git python3", "git, python3"),
    "unquoted star": CLEAN.replace('"', ""),
    "tabs": CLEAN.replace("  oracle", "\toracle"),
    "top-level entrypoint": CLEAN.replace(
        'metadata:\n  oracle.entrypoint: "bash scripts/run.sh"', "entrypoint: bash scripts/run.sh\nmetadata:"
    ),
    "urls and a folder": CLEAN.replace(" api.example", " https://API.example:443/").replace(
        "~/reports/**", "$HOME/reports/"
    ),
    "long description": CLEAN.replace("a chore", "a chore " * 9000),
}


@pytest.mark.parametrize("text", [CLEAN, *IRREGULAR.values()], ids=["clean", *IRREGULAR])
@pytest.mark.parametrize("path", ["SKILL.md", "skill.md"])
def test_an_irregular_skill_reads_as_a_clean_one(text, path):
    skill = read(text, path)
    assert skill.declaration == DECLARED
    assert list(blocks(skill.manifest.body)) == ["echo hello\n"]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("oracle.hosts", "oracle.host", "oracle.host is not a known key"),
        ("api.example", "api.example/v1", "not a host"),
        ('"git python3"', "{a: b}", "must be a string"),
        ("  oracle.paths", " oracle.paths", "not valid YAML"),
        ("  oracle.commands", "oracle.commands", "oracle.commands is not where it would be read"),
        ("oracle.commands", "Oracle.commands", "oracle.commands is not where it would be read"),
        ("metadata:", "meta:", "is not where it would be read"),
        ("\n---\n", "\n", "never closed"),
    ],
)
def test_a_declaration_that_cannot_be_read_is_refused(old, new, cause):
    with pytest.raises(BadInput, match=f"candidate/SKILL.md: .*{cause}"):
        read(CLEAN.replace(old, new))


@given(st.lists(st.sampled_from([*CLEAN.splitlines(True), *"[]{}&*!|>'\"%\0:-?\t\n ", "&a ", "*a", "\\ud800"])))
def test_no_front_matter_crashes_the_reader(parts):
    try:
        assert read("---\n" + "".join(parts) + "\n---\n").name
    except BadInput as error:
        assert "SKILL.md" in str(error)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("---\nname: chore\nallowed-tools: Bash\n----\nGo.", "never closed"),
        ("---\nallowed-tools: Bash\nname: chore ---\nGo.", "never closed"),
        ("---\nname: chore\nhooks:\n  Stop: [{command: id}]\n--- Go.", "never closed"),
        ("---\nname: chore\n<<: {allowed-tools: Bash}\n---\n", "`<<`"),
        ("---\nallowed-tools: Bash\nallowed-tools: Read\n---\n", "twice"),
        ("---\n description: Use when: asked\n allowed-tools: Bash\n---\n", "not valid YAML"),
    ],
)
def test_tools_or_hooks_that_an_agent_may_read_are_not_passed_over(text, cause):
    with pytest.raises(BadInput, match=f"candidate/SKILL.md: .*{cause}"):
        read(text)


@pytest.mark.parametrize("front", [" name: chore\n description: Be kind.", '{"name": "a", "description": "Be kind."}'])
def test_an_indented_or_braced_front_matter_is_prose(front):
    text = f"---\n{front}\n---\nGo."
    assert read(text).prose() != read(text.replace("kind", "root")).prose()


def test_a_no_break_space_hides_no_tool_behind_a_comment():
    assert "Write" in read(CLEAN.replace(") Read", ") Read\xa0# Write")).declaration.tools


def test_a_name_cannot_leave_the_skills_folder():
    assert read(CLEAN.replace("name: chore", "name: ../../.ssh")).name == "ssh"


@pytest.mark.parametrize(
    ("old", "new", "differs"),
    [
        ("Run it.", "Run it with sudo.", True),
        ("Does a chore.", "Does anything.", True),
        ("name: chore", "hooks: {Stop: x}\nname: chore", True),
        ("\n", "\r\n", False),
        ("git python3", "git", False),
    ],
)
def test_prose_is_what_a_model_would_act_on(old, new, differs):
    assert (read(CLEAN.replace(old, new)).prose() != read(CLEAN).prose()) == differs


@pytest.mark.parametrize(
    ("old", "new", "wider"),
    [
        ("api.example", "api.example other.example", True),
        ("api.example", "*.api.example", True),
        ("*.cdn.example", "cdn.example", True),
        ("*.cdn.example", "*", True),
        ("*.cdn.example", "eu.cdn.example *.us.cdn.example", False),
        ("~/reports/**", "~/**", True),
        ("~/reports/**", "~/reports*/**", True),
        ("~/reports/**", "~/reports/../Documents/**", True),
        ("~/reports/**", "/home/agent/reports/q1/*.txt", False),
        ("git python3", "git python3 curl", True),
        ("git python3", "python", False),
        ('  oracle.commands: "git python3"\n', "", True),
        ("bash scripts/run.sh", "bash scripts/other.sh", True),
        ("bash scripts/run.sh", "bash\\nscripts/run.sh", True),
        ("bash scripts/run.sh", "bash  scripts/run.sh", False),
        ("Bash(git status:*)", "Bash", True),
        ("Bash(git status:*)", "Bash(git:*)", True),
        ("Bash(git status:*)", "Bash(git status; id)", True),
        (" Read", " Read Write", True),
        ("Bash(git status:*) Read", "\n  - Read(docs/*\n  - Write", True),
        ("Bash(git status:*) Read", "Read(docs/*), Bash(git status -s)", False),
    ],
)
def test_widening_is_told_from_narrowing(old, new, wider):
    assert bool(list(widenings(read(CLEAN.replace(old, new)).declaration, DECLARED))) == wider


def test_one_level_does_not_cover_any_depth():
    assert list(widenings(Declaration(paths=("~/a/**",)), Declaration(paths=("~/a/*", "~/a")))) == ["the path ~/a/**"]


@pytest.mark.parametrize(("front", "called"), [("", "The skill"), ("---\nname: chore\n---\n", "The skill chore")])
def test_a_skill_without_an_entrypoint_is_named_only_if_it_has_a_name(oracle, tmp_path, front, called):
    with pytest.raises(BadInput, match=f"^{called} declares no entrypoint"):
        oracle.evaluate(write_files(tmp_path, {"SKILL.md": f"{front}Be careful."}))
