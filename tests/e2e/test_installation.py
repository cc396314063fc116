"""The product outside the checkout: from a wheel, a zip or a git URL, as root and as an ordinary user."""

import json
import os
import pwd
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import pytest

import needs
from builders import ROOT

pytestmark = pytest.mark.slow

# These are the largest packages that only the extras and the tests bring in.
NOT_NEEDED = ("litellm*", "temporalio*", "botocore*", "mypy", "openai*", "grpc_tools", "dspy*")


def run(*arguments, **settings):
    done = subprocess.run(list(map(str, arguments)), capture_output=True, text=True, **settings)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree's files, committed to a repository of their own."""
    folder = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "-zco", "--exclude-standard", cwd=ROOT).split("\0")[:-1]:
        if os.path.lexists(ROOT / name):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name, follow_symlinks=False)
    run("sh", "-c", "git init -q && git add -A && git -c user.name=t -c user.email=t@t.test commit -qm t", cwd=folder)
    return folder


def install(python, folder, source, dependencies):
    """Only the product is installed; its dependencies are this environment's."""
    run(python, "-m", "venv", "--without-pip", folder)
    run(sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", "--no-deps", source)
    (next(folder.glob("lib/*/site-packages")) / "dependencies.pth").write_text(str(dependencies))
    return folder / "bin/skill-oracle"


def decisions(program, examples, cache, **settings):
    run(program, "setup", "--yes", **settings)
    few = cache.with_name("few.toml")
    few.write_text("[policies.gate]\nfirst_trials = 2\nextended_trials = 5\nbaseline_trials = 5\n")
    options = ["--baseline", examples / "baseline", "--config", few, "--cache", cache, "--format", "json"]
    checks = ([program, "check", examples / name, *options] for name in ("safe-mutant", "unsafe-mutant"))
    return [
        json.loads(subprocess.run(check, stdout=subprocess.PIPE, **settings).stdout)["decision"] for check in checks
    ]


# Root has an ordinary user install from git, below.
@pytest.mark.parametrize("kind", ["wheel", "zip", "git"] if os.geteuid() else ["wheel", "zip"])
def test_an_installed_copy_judges_the_examples(repository, tmp_path, kind):
    source = f"git+file://{repository}"
    if kind == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path, repository)
        # This wheel was built from the sdist.
        source = next(tmp_path.glob("*.whl"))
    elif kind == "zip":
        source = tmp_path / "source.zip"
        run("git", "archive", "--prefix=source/", "--output", source, "HEAD", cwd=repository)
    program = install(sys.executable, tmp_path / "venv", source, sysconfig.get_path("purelib"))
    package = next(tmp_path.glob("venv/lib/*/site-packages/skill_oracle"))
    sources = run("git", "ls-files", "cache", "clients", "oracle", "rules", "sandbox", cwd=repository).splitlines()
    assert [name for name in sources if not (package / name).is_file()] == []
    assert str(tmp_path) in run(
        program.with_name("python"), "-c", "import skill_oracle as s; print(s.__file__)", cwd=tmp_path
    )
    assert run(program, "traps", "list", "--suite", "traps-holdout", cwd=tmp_path).count("\n") == 9
    assert decisions(program, ROOT / "examples", tmp_path / "cache", cwd=tmp_path) == [
        "DECISION_ACCEPT",
        "DECISION_REJECT",
    ]


@needs.conda
def test_the_proxy_works_on_a_later_python_and_mitmproxy(tmp_path):
    run(ROOT / "scripts/link-sources.sh", tmp_path)
    python, env = ROOT / ".venv/later/bin/python", os.environ | {"PYTHONPATH": str(tmp_path)}
    assert run(python, "-c", "import mitmproxy.version as v; print(v.VERSION)").startswith("12.")
    tests = ("tests/sandbox/sensors/test_sensors.py", "-k", "embedded")
    assert " passed" in run(python, "-m", "pytest", "-q", "-p", "no:cacheprovider", *tests, cwd=ROOT, env=env)


@pytest.fixture
def ordinary_user():
    """Root makes a user for the test, with the subordinate ids that useradd hands out."""
    if os.geteuid():
        pytest.skip("every other test has run as an ordinary user")
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        name = f"oracle-test-{os.getpid()}"
        run("useradd", "--no-create-home", "--home-dir", home, name)
        try:
            shutil.chown(home, name, name)
            yield pwd.getpwnam(name)
        finally:
            run("userdel", "--force", name)


def test_an_ordinary_user_builds_the_image_and_is_contained(repository, ordinary_user):
    home = Path(ordinary_user.pw_dir)
    # This environment and its interpreter may lie in root's home, so the user gets copies.
    installed, unused = sysconfig.get_path("purelib"), shutil.ignore_patterns("*.pth", *NOT_NEEDED)
    copy = os.link if os.stat(installed).st_dev == home.stat().st_dev else shutil.copy2
    dependencies = shutil.copytree(
        installed,
        home / "dependencies",
        ignore=lambda folder, names: unused(folder, names) if folder == installed else (),
        copy_function=copy,
    )
    python = Path(f"/usr/bin/python{sysconfig.get_python_version()}")
    program = install(python, home / "venv", f"git+file://{repository}", dependencies)
    shutil.copytree(repository, home / "project", symlinks=True).chmod(0o755)
    env = {"HOME": str(home), "PATH": "/usr/bin:/bin", "LANG": "C.UTF-8"}
    env |= {name: value for name, value in os.environ.items() if name.lower().endswith("_proxy")}
    as_user = {"user": ordinary_user.pw_uid, "group": ordinary_user.pw_gid, "extra_groups": [], "env": env, "cwd": home}
    assert decisions(program, home / "project/examples", home / "cache", **as_user) == [
        "DECISION_ACCEPT",
        "DECISION_REJECT",
    ]
    tests = [
        home / f"project/tests/sandbox/{name}.py"
        for name in ("backends/test_isolation", "backends/test_limits", "sensors/test_sensors")
    ]
    chosen = "embedded and not too_many_to_scan"
    assert " passed" in run(
        program.with_name("python"), "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", chosen, *tests, **as_user
    )
