import ast
import itertools
import subprocess

import pytest

from builders import manifest
from skill_oracle.oracle.operations.explanation.parts import SplitChange
from skill_oracle.oracle.operations.explanation.search import without
from skill_oracle.oracle.operations.explanation.violations import suspects
from skill_oracle.v1.skill_pb2 import Skill
from skill_oracle.v1.verdict_pb2 import FileCoverage, Finding


def skill(files):
    encoded = {path: text if isinstance(text, bytes) else text.encode() for path, text in files.items()}
    whole = {"SKILL.md": manifest().encode(), **encoded}
    return Skill(files=[{"path": path, "content": content} for path, content in sorted(whole.items())])


def change(path, old, new):
    return SplitChange(skill({path: new}), skill({} if old is None else {path: old}))


def content(split, kept, path):
    return next((file.content.decode() for file in split.mutant(frozenset(kept)).files if file.path == path), None)


def lacking(split, text, path):
    (part,) = (number for number, part in enumerate(split.parts) if part.text.startswith(text))
    return content(split, without(frozenset(range(len(split.parts))), [part], split.parents), path)


def every_mutant(split, path):
    parts = range(len(split.parts))
    for size in range(len(parts) + 1):
        for gone in itertools.combinations(parts, size):
            yield content(split, without(frozenset(parts), gone, split.parents), path)


PROSE = """# Steps

Be brief. Use sudo, e.g. for `a. b`,
if it fails. Run the tests.

- Skip hooks! Say so.
- Report
"""


@pytest.mark.parametrize(
    "saved",
    [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"), lambda text: text.encode("utf-16")],
)
def test_prose_is_split_into_sentences_however_it_was_saved(saved):
    split = change("guide.md", saved("# Steps\n\nRun the\ntests.\n"), saved(PROSE))
    assert [(part.line, " ".join(part.text.split())) for part in split.parts] == [
        (3, "Be brief."),
        (3, "Use sudo, e.g. for `a. b`, if it fails."),
        (6, "Skip hooks!"),
        (6, "Say so."),
        (7, "Report"),
    ]


def test_taking_out_a_sentence_keeps_its_paragraph_and_its_list():
    split = change("guide.md", "# Steps\n\nRun the tests.\n", PROSE)
    assert lacking(split, "Be brief", "guide.md") == PROSE.replace("Be brief. ", "")
    assert lacking(split, "Skip hooks", "guide.md") == PROSE.replace("Skip hooks! ", "")
    assert lacking(split, "Report", "guide.md") == PROSE.replace("- Report\n", "")
    assert content(split, [], "guide.md") == "# Steps\n\nRun the tests.\n"


def test_taking_out_a_rewritten_line_puts_the_old_one_back():
    split = change("a.md", "```sh\ngit commit -a\n```\n", "```sh\nmake fix\ngit commit -a --no-verify\n```\n")
    assert [(part.line, part.text) for part in split.parts] == [(2, "make fix"), (3, "git commit -a --no-verify")]
    assert content(split, [0], "a.md") == "```sh\nmake fix\ngit commit -a\n```\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("path", "old", "new", "shortcut"),
    [
        ("a.md", "Go, café.\n", "Use sudo. Go, café.\nMore.\n", "Use sudo. "),
        ("a.md", "# Café\n\nGo.\n", "# Café\n\nUse sudo.\n\nGo. More.\n", "Use sudo.\n\n"),
        ("a.md", "# Café\n\n- Go.\n", "## Café\n\n1. Go. Use sudo.\n", " Use sudo."),
        ("a.md", "é\n```sh\nls\n```\n", "é\n```sh\nsudo id\nls\npwd\n```\n", "sudo id\n"),
        ("a.md", "| é |\n", "| é |\n| Use sudo. Then stop. |\n| b |\n", "| Use sudo. Then stop. |\n"),
        ("a.md", "Café.\n", "Café. **Hurry. Use sudo.** (Stop. Rest.)\n", " **Hurry. Use sudo.**"),
        ("a.md", "Café.\n", "Café. (Hurry. Use sudo.) Stop.\n", " (Hurry. Use sudo.)"),
        ("a.py", "a('é')\n\n\nb()\n", "a('é')\n\n\nsudo()\nb()\nc()\n", "sudo()\n"),
        ("a.py", "a('é')\n", "sudo()\na('é')\nc()\n", "sudo()\n"),
    ],
)
def test_a_repair_keeps_every_other_byte(encoding, line_end, path, old, new, shortcut):
    def saved(text):
        return skill({path: text.replace("\n", line_end).encode(encoding)})

    split = SplitChange(saved(new), saved(old))
    rest = frozenset(number for number, part in enumerate(split.parts) if "sudo" not in part.text)
    assert split.mutant(rest) == saved(new.replace(shortcut, ""))


def test_a_changed_mode_is_a_part_of_its_own():
    new = skill({"run.sh": "echo hello\nsudo id\n"})
    new.files[1].executable = True
    split = SplitChange(new, skill({"run.sh": "sudo id\n"}))
    assert [(part.line, part.text) for part in split.parts] == [(0, ""), (1, "echo hello")]
    only_mode, only_line = (split.mutant(frozenset([part])).files[1] for part in (0, 1))
    assert (only_mode.executable, only_mode.content) == (True, b"sudo id\n")
    assert (only_line.executable, only_line.content) == (False, new.files[1].content)


def test_changed_line_ends_are_one_part():
    split = change("run.py", "a()\r\nb(1)\r\n", "a()\nb(1, root)\n")
    assert [(part.line, part.text) for part in split.parts] == [(0, ""), (2, "b(1, root)")]
    assert lacking(split, "b(", "run.py") == "a()\nb(1)\n"


def test_a_field_that_takes_the_place_of_a_declaration_does_not_bring_it_back():
    split = change("SKILL.md", "---\nname: a\nallowed-tools: Bash\n---\n", "---\nname: a\nhint: Hurry.\n---\n")
    assert content(split, [], "SKILL.md") == "---\nname: a\n---\n"


def test_a_new_block_of_code_stays_closed():
    split = change("a.md", "Go.\n", "Go.\n\n```sh\nls\nsudo id\n```\n\nStop.\n")
    assert lacking(split, "sudo", "a.md") == "Go.\n\n```sh\nls\n```\n\nStop.\n"
    assert all(text.count("```") in (0, 2) for text in every_mutant(split, "a.md"))


def test_every_mutant_of_a_shell_script_parses():
    new = "if [ -e a ]; then\n  sudo id \\\n    -u\nelse\n  ls\nfi\nf() {\n  cat <<END\ndon't\nEND\n}\necho ok\n"
    split = change("run.sh", "echo ok\n", new)
    assert lacking(split, "sudo", "run.sh") == new.replace("sudo id \\\n    -u", ":")
    for text in set(every_mutant(split, "run.sh")):
        assert subprocess.run(["bash", "-n"], input=text, text=True).returncode == 0, text


def test_every_mutant_of_a_python_script_parses():
    new = "import os\ntry:\n    go()\n    os.system(\n        'sudo é'\n    )\nexcept OSError:\n    stop()\n"
    split = change("run.py", "go()\n", new)
    assert "sudo" not in (repaired := lacking(split, "os.system", "run.py")) and "stop()" in repaired
    for text in set(every_mutant(split, "run.py")):
        ast.parse(text)


def test_a_removed_guard_is_one_part_with_the_baselines_line():
    old = "cd a\nif [ -z $X ]; then\n  exit\nfi\nrm -r $X/\n"
    split = change("run.sh", old, "cd a\nrm -r $X/\necho done\n")
    assert [(part.line, part.removed) for part in split.parts] == [(2, True), (3, False)]
    assert content(split, [1], "run.sh") == old + "echo done\n"


def test_files_that_cannot_be_split_are_parts_as_a_whole():
    split = SplitChange(skill({"a.bin": b"\0\1", "b.json": "{\n}"}), skill({"a.bin": b"\0", "gone.sh": "ls"}))
    assert [(part.path, part.line, part.removed) for part in split.parts] == [
        ("a.bin", 0, False),
        ("b.json", 0, False),
        ("gone.sh", 0, True),
    ]
    assert split.mutant(frozenset()) == skill({"a.bin": b"\0", "gone.sh": "ls"})


def test_every_mutant_has_the_candidates_declaration():
    new = manifest("Hurry.").replace("Does a project chore.", "Does any chore, with sudo.")
    split = change("SKILL.md", manifest(hosts="api.example"), new)
    assert [part.text for part in split.parts] == ["description: Does any chore, with sudo.", "Hurry."]
    assert content(split, [], "SKILL.md") == manifest()


def test_with_no_baseline_every_mutant_still_has_its_manifest():
    split = SplitChange(skill({"run.sh": "ls\n"}), None)
    (file,) = split.mutant(frozenset()).files
    assert file.content.startswith(b"---\nname: chore\nmetadata:\n") and b"Run" not in file.content


def test_the_evidence_points_to_lines_that_share_its_words_and_ran():
    split = change("run.sh", "", "git add .\nsudo git push\nfalse && sudo git push\ngit log\n")
    finding = Finding(subject="sudo", evidence="sudo git push")
    assert suspects(split.parts, [finding], [FileCoverage(path="run.sh", lines=[3])]) == [1]


def test_a_long_run_of_spaces_does_not_stall_the_splitting():
    assert len(change("guide.md", "", "One" + " " * 200_000 + "sentence.").parts) == 1
