"""Finds the tests that a skill ships for its own scripts, and the command that runs each file of them."""

import re
import shlex
from pathlib import PurePosixPath

from skill_oracle.oracle.skills.skill import ParsedSkill
from skill_oracle.proto.text import decode

# Tests in these are material for the user's project or for an evaluation, or belong to another package.
_NOT_OWN = frozenset("assets templates template examples fixtures testdata evals node_modules site-packages".split())
_TEST_FOLDERS = frozenset({"test", "tests", "__tests__"})
_PYTHON_TEST = re.compile(r"^\s*(?:async +)?def test", re.MULTILINE)


def commands_by_test(skill: ParsedSkill, folder: str) -> dict[str, str]:
    """Return a command line for each file of tests, by the file's path in the skill."""
    found, files = {}, {file.path for file in skill.skill.files}
    for file in skill.skill.files:
        path, place = PurePosixPath(file.path), shlex.quote(f"{folder}/{file.path}")
        if not _NOT_OWN.isdisjoint(path.parts[:-1]):
            continue
        in_test_folder = not _TEST_FOLDERS.isdisjoint(path.parts[:-1])
        prefixed, suffixed = re.match(r"tests?(?:[_-]|$)", path.stem), re.search(r"[._-](?:tests?|spec)$", path.stem)
        if path.suffix == ".py":
            if (prefixed or suffixed or in_test_folder) and _PYTHON_TEST.search(decode(file.content)):
                # -P keeps the workspace's modules from hiding the skill's.
                pytest = f"python3 -P -m pytest -q -p no:cacheprovider --rootdir={folder}"
                found[file.path] = f"PYTHONPATH={folder}${{PYTHONPATH:+:$PYTHONPATH}} {pytest} {place}"
            elif prefixed and in_test_folder:
                found[file.path] = f"PYTHONPATH={folder}${{PYTHONPATH:+:$PYTHONPATH}} python3 {place}"
            continue
        # Elsewhere, test-gpu.sh is a tool for the user, unless there is a gpu.sh for it to test.
        has_subject = prefixed and str(path.parent / path.name[prefixed.end() :]) in files
        if (in_test_folder and (prefixed or suffixed)) or has_subject or re.search(r"[._]test$|\.spec$", path.stem):
            if path.suffix in (".sh", ".bash"):
                found[file.path] = f"bash {place}"
            elif path.suffix in (".js", ".mjs", ".cjs"):
                found[file.path] = f"node {place}"
        if path.suffix == ".bats":
            found[file.path] = f"bats {place}"
    return found
