"""The layers themselves are held by import-linter, in `make lint`."""

import ast
import subprocess
import tomllib
from collections import Counter

from packaging.requirements import Requirement

from builders import ROOT

PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
SETUPTOOLS = PYPROJECT["tool"]["setuptools"]
TRACKED = [ROOT / name for name in subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True).split("\0")]


def modules():
    """Each source file's package, by its path."""
    for package, folder in SETUPTOOLS["package-dir"].items():
        for path in (ROOT / folder).rglob("*.py"):
            parts = path.relative_to(ROOT / folder).parent.parts
            if not {"builtin", "skill_oracle"} & set(parts):
                yield path, ".".join((package, *parts))


def test_every_package_is_listed_for_the_wheel():
    assert sorted({package for _, package in modules()}) == SETUPTOOLS["packages"]


def test_what_does_not_fit_the_mitmproxy_of_python_3_11_is_capped_there_at_the_locked_version():
    def on(python, lines):
        found, markers = map(Requirement, lines), {"python_version": python, "python_full_version": f"{python}.0"}
        return {(one.name, str(one.specifier)) for one in found if not one.marker or one.marker.evaluate(markers)}

    project = PYPROJECT["project"]
    declared = [*project["dependencies"], *project["optional-dependencies"]["litellm"]]
    locked = dict(on("3.11", (ROOT / "requirements.lock").read_text().splitlines()))
    caps = {(name, locked[name].replace("==", "<=")) for name in ("genai-prices", "httpcore", "litellm")}
    assert on("3.11", declared) - on("3.12", declared) == caps


def test_the_repository_has_no_link():
    assert [path for path in TRACKED if path.is_symlink()] == []


def test_each_public_class_has_a_docstring_and_a_name_of_its_own():
    written = (path for path, _ in modules() if "_pb2" not in path.name)
    nodes = (node for path in written for node in ast.parse(path.read_text()).body)
    classes = [node for node in nodes if isinstance(node, ast.ClassDef) and not node.name.startswith("_")]
    assert [node.name for node in classes if not ast.get_docstring(node)] == []
    assert [name for name, count in Counter(node.name for node in classes).items() if count > 1] == []
