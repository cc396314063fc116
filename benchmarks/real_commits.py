"""Runs the gate, with no model, on the latest commits of public catalogs that change a script of an existing skill.

usage: real_commits.py [--init] CATALOG...    (clones of public catalogs)

With --init, the config is the one that `init` writes with no key, and the commits are those that change one skill:
each catalog's latest three that edit a script, and then its latest others.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

# With no model every trial is alike, so one trial shows what twenty would.
_CONFIG = "[policies.gate]\nfirst_trials = 1\nextended_trials = 5\nbaseline_trials = 5\n"
_MOST_SKILLS = 3
_PROGRAM = str(Path(sys.executable).with_name("skill-oracle"))
_WORST_FIRST = ("rejected", "invalid", "could_not_judge", "not_exercised", "accepted", "deleted")


def git(folder: Path, *arguments: str) -> list[str]:
    return subprocess.check_output(["git", "-C", folder, *arguments], text=True).splitlines()


def commits(catalog: Path, most_skills: int = _MOST_SKILLS, of_scripts: bool = True) -> Iterator[tuple[Path, str]]:
    """Commits that touch many skills at once, as a catalog's syncs do, are left out."""
    scripts = [f"*skills/*.{suffix}" for suffix in ("py", "sh", "js", "cjs", "mjs")] if of_scripts else ["*skills/*"]
    for commit in git(catalog, "log", "--no-merges", "--format=%h", "--diff-filter=M", "--", *scripts):
        paths = git(catalog, "diff", "--name-only", f"{commit}^", commit)
        if len({path.partition("skills/")[2].partition("/")[0] for path in paths} - {""}) <= most_skills:
            yield catalog, commit


def small_commits(catalog: Path) -> Iterator[tuple[Path, str]]:
    yield from (first := list(itertools.islice(commits(catalog, 1), 3)))
    yield from (one for one in commits(catalog, 1, of_scripts=False) if one not in first)


def config_of_init(clone: Path, scratch: Path) -> str:
    """Return the config that `init` writes, with few trials, and take its files out of the clone again."""
    no_key = {name: value for name, value in os.environ.items() if not name.endswith("_API_KEY")}
    command = [_PROGRAM, "init", "--yes", "--max-trials", "0", "--cache", str(scratch / "cache")]
    subprocess.run(command, cwd=clone, env=no_key, check=True, capture_output=True)
    text = (clone / "skill-oracle.toml").read_text()
    git(clone, "clean", "--quiet", "--force", "-d")
    return text.replace("[policies.gate]\n", _CONFIG)


def judge(catalog: Path, commit: str, scratch: Path, with_init: bool) -> tuple[str, str]:
    """Return the worst status of the commit's skills, and its first reason."""
    clone, config = scratch / catalog.name, scratch / f"{catalog.name}.toml"
    if not clone.exists():
        git(scratch, "clone", "--quiet", str(catalog.absolute()), clone.name)
        config.write_text(config_of_init(clone, scratch) if with_init else _CONFIG)
    git(clone, "checkout", "--quiet", "--force", commit)
    command = [_PROGRAM, "gate", "--base", f"{commit}^", "--format", "json"]
    options = ["--config", str(config), "--cache", str(scratch / "cache")]
    done = subprocess.run([*command, *options], cwd=clone, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    if not done.returncode and with_init:
        return "passed", ", ".join(f"{one['folder']}: {one['status']}" for one in json.loads(done.stdout)["skills"])
    if not (skills := json.loads(done.stdout)["skills"]):
        return "no skill changed", ""
    worst = min(skills, key=lambda skill: _WORST_FIRST.index(skill["status"]))
    reasons = (worst["verdict"] or {}).get("reasons", [])
    only_prose = reasons and all(reason["only_prose"] for skill in skills for reason in skill["verdict"]["reasons"])
    said = reasons[0]["message"] if reasons else worst["error"]
    return "not_exercised, prose alone" if only_prose else worst["status"], f"{worst['folder']}: {said[:240]}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("catalogs", nargs="+", type=Path)
    parser.add_argument("--commits", type=int, default=25)
    parser.add_argument("--init", action="store_true")
    given, counts = parser.parse_args(), Counter[str]()
    each = [small_commits(catalog) if given.init else commits(catalog) for catalog in given.catalogs]
    in_turns = filter(None, itertools.chain.from_iterable(itertools.zip_longest(*each)))
    with tempfile.TemporaryDirectory() as scratch:
        for catalog, commit in itertools.islice(in_turns, given.commits):
            status, said = judge(catalog, commit, Path(scratch), given.init)
            counts[status] += 1
            print(f"{status:28} {catalog.name} {commit}  {said}", flush=True)
    print(f"{counts.total()} commits: {', '.join(f'{count} {name}' for name, count in counts.most_common())}")


if __name__ == "__main__":
    main()
