"""Which packages a skill is to have, from its files and the config."""

import json

import pytest
from pydantic import ValidationError

from builders import write_skill
from skill_oracle.oracle.dependencies.needs import work_out
from skill_oracle.oracle.skills.dependency_settings import DependencySettings, package_of
from skill_oracle.oracle.skills.dependency_table import table
from skill_oracle.oracle.skills.skill import parse
from skill_oracle.proto.bundle import pack


@pytest.fixture
def needs(tmp_path):
    def needs(files, registries=(), body="", **settings):
        skill = parse(pack(write_skill(tmp_path, files=files, body=body)), "skill")
        found = work_out(skill, DependencySettings(**settings), registries)
        found.names = {package.name + package.detail for package in found.packages}
        return found

    return needs


@pytest.mark.parametrize(
    ("path", "text", "names"),
    [
        (
            "a.py",
            "import os, numpy as np\nfrom PIL import Image\ndef f():\n    import docx.shared",
            "numpy pillow python-docx",
        ),
        ("a.py", "from google import protobuf\nimportlib.import_module('lxml.etree')", "protobuf lxml"),
        ("a.py", "type X = int\nfrom pdf2image import *", "pdf2image poppler-utils"),
        (
            "a.py",
            "subprocess.run(['gh', 'pr']); cmd = ['qpdf'] + more; os.system(f'cd {x} && dot a')",
            "gh qpdf graphviz",
        ),
        ("a.py", "subprocess.run([sys.executable, '-m', 'ruff']); kinds = ['node', 'cc']  # import numpy", "ruff"),
        ("a.py", "import json, yaml, requests, pytest, reqeusts, acme_internal", ""),
        ("tool", "#!/usr/bin/env -S uv run --script\nimport rich", "uv rich"),
        ("a.sh", "x=$(sudo -E timeout 5 /usr/bin/pdftotext a) | A=1 xargs -0 rg; echo gcc", "poppler-utils ripgrep"),
        (
            "a.sh",
            "python3 -c 'import scipy'\npython - <<E\nimport sympy\nE\npython a.py -c 'import rich'",
            "scipy sympy",
        ),
        ("a.sh", "command -v gh; ./node; pip install pandas", ""),
        (
            "a.mjs",
            "import a from 'lodash/fp'; require('./chalk'); require('left-pad'); execSync(`gh x`)",
            "nodejs lodash gh",
        ),
        ("evals/a.py", "import numpy", ""),
    ],
)
def test_only_the_tables_packages_come_of_imports_and_commands(needs, path, text, names):
    assert needs({path: text}, registries=("pypi", "npm")).names == set(names.split())


def test_shell_blocks_and_command_lines_in_the_text_count_and_other_examples_do_not(needs):
    body = "```bash\npandoc a.md\n```\nRun `uv run scripts/a.py`, not `gh pr`.\n```python\nimport numpy\n```"
    assert needs({"scripts/a.py": ""}, body=body).names == {"pandoc", "uv"}


def test_a_local_module_hides_a_package_unless_it_is_inside_one(needs):
    files = {"scripts/a.py": "import markdown, pptx", "scripts/markdown.py": ""}
    files |= {"scripts/checks/__init__.py": "", "scripts/checks/pptx.py": "import pptx"}
    assert needs(files).names == {"python-pptx"}


def test_a_heavy_stack_comes_only_where_the_config_asks(needs):
    files = {"a.py": "import torch\nsubprocess.run(['soffice'])", "requirements.txt": "nvidia-cublas-cu12"}
    left_out = needs(files, registries=("pypi",))
    assert not left_out.names
    assert {(one.name, one.remedy.split('"')[1], one.failed) for one in left_out.shortfalls} == {
        *(("torch", "torch", False), ("soffice", "libreoffice", False), ("nvidia-cublas-cu12", "cuda", False))
    }
    assert needs(files, registries=("pypi",), heavy=("torch",)).names == {"torch", "nvidia-cublas-cu12"}


MANIFESTS = {
    "requirements.txt": "# Tools\nNumPy >=2 \\\n  --hash=sha256:00\nrequests>=2  # here\n-r deps/more.txt\n",
    "deps/more.txt": "acme[b,a]==1.0\n-r ../requirements.txt\n",
    "pyproject.toml": '[project]\nname = "é"\ndependencies = ["rich; python_version >= \'3.13\'", "PyYAML>=7"]\n',
    "a.py": '# /// script\n# dependencies = [\n#   "httpx<1",\n# ]\n# ///\n',
    "package.json": json.dumps({"dependencies": {"@acme/x": "^1"}, "devDependencies": {"zod": "3"}}),
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_every_kind_of_manifest_is_read_however_it_is_saved(needs, encoding):
    files = {path: text.replace("\n", "\r\n").encode(encoding) for path, text in MANIFESTS.items()}
    found = needs(files, registries=("pypi", "npm"))
    assert found.names == {"numpy>=2", "acme[a,b]==1.0", "rich", "pyyaml>=7", "httpx<1", "@acme/x^1", "zod3"}
    assert ({one.name for one in found.unlisted}, found.shortfalls) == ({"acme", "@acme/x"}, [])
    assert found.manifests == MANIFESTS.keys() - {"a.py"}


def test_a_name_outside_the_table_needs_its_registry_or_the_config(needs):
    found = needs({"requirements.txt": "acme\nother\nnumpy"}, registries=("npm",), pypi=("Other>1",))
    assert found.names == {"numpy", "other", "other>1"}
    ((path, name, failed, remedy),) = ((one.path, one.name, one.failed, one.remedy) for one in found.shortfalls)
    assert (path, name, failed) == ("requirements.txt", "acme", False) and "[packages] registries" in remedy


@pytest.mark.parametrize(
    ("path", "text", "failed"),
    [
        ("requirements.txt", "--index-url https://index.example/simple", False),
        ("requirements.txt", "-e .", False),
        ("requirements.txt", "acme; sys_platform == 'darwin'", False),
        ("requirements.txt", "numpy @ https://files.example/numpy.whl", True),
        ("requirements.txt", "-e git+https://git.example/x.git", True),
        ("requirements.txt", "numpy --config-settings=a=b", True),
        ("requirements.txt", "-r /etc/passwd", True),
        ("dev-requirements.txt", "numpy=2", True),
        ("pyproject.toml", "[project", True),
        ("pyproject.toml", "[project]\ndependencies = 'numpy'", True),
        ("pyproject.toml", "[dependency-groups]\ndev = ['acme']", False),
        ("a.py", "# /// script\n# dependencies = ['numpy']\n", True),
        ("package.json", "[]", True),
        ("package.json", "{", True),
        ("package.json", '{"dependencies": {"zod": "github:acme/zod"}}', True),
        ("package.json", '{"dependencies": {"zod": "npm:acme@1"}}', True),
    ],
)
def test_what_a_manifest_cannot_have_is_named_and_not_fetched(needs, path, text, failed):
    found = needs({path: text}, registries=("pypi", "npm"))
    assert not found.names
    assert [(one.path, one.failed, path in one.message) for one in found.shortfalls] == [(path, failed, True)]


def test_the_config_can_turn_inference_off(needs):
    assert needs({"a.py": "import numpy"}, infer=False, debian=("tree",), npm=("@a/b@^2",)).names == {"tree", "@a/b^2"}


@pytest.mark.parametrize("settings", [{"pypi": ["-r x"]}, {"debian": ["a b"]}, {"npm": ["../x"]}, {"heavy": ["big"]}])
def test_a_bad_name_in_the_config_is_an_error(settings):
    with pytest.raises(ValidationError, match="is not"):
        DependencySettings(**settings)


def test_the_table_names_each_package_as_its_registry_does():
    packages = [one for kind in table().providers.values() for entry in kind.values() for one in entry]
    assert [one for one in packages if package_of(one.registry, one.name + one.detail) != one] == []
