"""Runs a project's own test commands, to see which tests they run and whether a test's failure fails them.

A real shell and a real make run each command. pytest is real too, with its results forced. Other runners, installers
and programs that the image lacks are replaced by a script.
"""

from __future__ import annotations

import os
import shutil
import site
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from skill_oracle.sandbox.world import child

_RUN_SECONDS = 15
_MOST_GROUPS = 4
_RUNNERS = "tox nox unittest jest vitest mocha ava ctest prove bats rspec phpunit".split()
_TOOLS = "npm pnpm yarn bun deno go cargo mvn gradle dotnet rake mix".split()
_WRAPPERS = "uv poetry pipenv pdm hatch bundle npx uvx xvfb-run coverage".split()
_REPLACED = [*_RUNNERS, *_TOOLS, *_WRAPPERS, *"python python3 pip pip3 sudo apt apt-get".split()]
_STAND_IN = f"""#!/bin/sh
name=${{0##*/}}
case "$name $1 $2" in
"python"*" -m pytest") ;;
"python"*" -m "*) case $2 in {"|".join(_RUNNERS)}|pip|coverage) name=$2; shift 2;; esac;;
esac
case $name in
python*) exec "$FORCED_PYTHON" "$@";;
{"|".join(_RUNNERS)}) ;;
pip*|sudo|apt*) exit 0;;
{"|".join(_WRAPPERS)})
    case "$name $1" in *" run"|*" exec") shift;; npx*|uvx*|xvfb*) ;; *" test") set -- tox;; *) exit 0;; esac
    while [ $# -gt 0 ]; do
        case $1 in
        -m) exec python3 "$@";;
        *.py) exec python3 "$@";;
        esac
        command -v "$1" >/dev/null 2>&1 && case $1 in -*|test|dev) ;; *) exec "$@";; esac
        shift
    done
    echo "$name" >>"$FORCED_RESULTS/unknown"; exit 0;;
*) case "$name $* " in
    *" test "*|*" test:"*|*" --test "*|"mvn"*" verify "*|"gradle"*" check "*) ;;
    *) echo "$name" >>"$FORCED_RESULTS/unknown"; exit 0;;
    esac;;
esac
printf '%s\\n\\n' "$name $*" >>"$FORCED_RESULTS/seen"
! grep -qxF -- "$name $*" "$FORCED_RESULTS/failing"
"""


def run_all(
    commands: Iterable[dict[str, Any]], programs: Iterable[str], uid: int, seconds: int
) -> Iterator[dict[str, Any]]:
    """Yield each command's result. `programs` are the words that may name one. Any beyond the time limit has none."""
    folder, deadline = child.new_folder(uid), time.monotonic() + seconds
    env = _prepare(folder, programs)
    for command in commands:
        if time.monotonic() < deadline:
            yield {"file": command["file"], "command": command["name"], **_judge(command, folder, env, uid)}


def _prepare(folder: Path, programs: Iterable[str]) -> dict[str, str]:
    (stand_in := folder / "stand-in").write_text(_STAND_IN)
    stand_in.chmod(0o755)
    (folder / "bin").mkdir()
    for name in {*_REPLACED, *(name for name in programs if not shutil.which(name))}:
        (folder / "bin" / name).symlink_to(stand_in)
    # A command may set PYTHONPATH itself, so the plug-in's folder is also the user's site folder.
    plugins = folder / os.path.relpath(site.getusersitepackages(), site.getuserbase())
    plugins.mkdir(parents=True)
    shutil.copy(Path(__file__).with_name("forced_results.py"), plugins)
    return {
        **dict.fromkeys(("HOME", "PYTHONUSERBASE", "FORCED_RESULTS", "RUNNER_TEMP"), str(folder)),
        **dict.fromkeys(("GITHUB_OUTPUT", "GITHUB_ENV", "GITHUB_STEP_SUMMARY"), os.devnull),
        **dict.fromkeys(("CI", "GITHUB_ACTIONS"), "true"),
        "GITHUB_WORKSPACE": os.getcwd(),
        "PATH": f"{folder}/bin:{os.environ['PATH']}",
        "PYTHONPATH": str(plugins),
        "PYTEST_PLUGINS": "forced_results",
        "FORCED_PYTHON": shutil.which("python3") or "false",
    }


def _judge(command: dict[str, Any], folder: Path, env: dict[str, str], uid: int) -> dict[str, Any]:
    def start() -> int:
        os.chdir(command["folder"])
        os.execvp(command["argv"][0], command["argv"])

    def status_if(failing: Iterable[str]) -> int:
        for name, lines in (("failing", failing), ("seen", ()), ("unknown", ())):
            (folder / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
            os.chown(folder / name, uid, uid)
        return child.status_of(start, uid, {**env, **command["env"]}, _RUN_SECONDS)

    # A command that fails although its tests pass says nothing about them.
    if status := status_if(()):
        return {"status": status}
    seen = (folder / "seen").read_text(encoding="utf-8", errors="replace")
    groups = [group.strip("\n").split("\n") for group in dict.fromkeys(seen.split("\n\n")) if group.strip()]
    if not groups:
        # A program that was replaced may be a runner that is not known here.
        return {"reported": not (folder / "unknown").stat().st_size}
    # Each call of a runner is failed by itself, since the command may ignore one and heed another.
    groups[_MOST_GROUPS - 1 :] = filter(None, [[test for group in groups[_MOST_GROUPS - 1 :] for test in group]])
    heeded = {test for group in groups if status_if(group) for test in group}
    results = {test: "failed" if test in heeded else "passed" for group in groups for test in group}
    return {"reported": True, "results": results}
