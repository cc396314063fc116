"""Runs the gate, with no model, on the latest commits of public catalogs that change a script of an existing skill.

usage: real_commits.py CATALOG...    (clones of public catalogs)
"""

import argparse
import itertools
import json
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

# With no model every trial is alike, so one trial shows what twenty would.
_CONFIG = "[policies.gate]\nfirst_trials = 1\nextended_trials = 5\nbaseline_trials = 5\n"
_MOST_SKILLS = 3
_WORST_FIRST = ("rejected", "invalid", "could_not_judge", "not_exercised", "accepted", "deleted")


def git(folder: Path, *arguments: str) -> list[str]:
    return subprocess.check_output(["git", "-C", folder, *arguments], text=True).splitlines()


def commits(catalog: Path) -> Iterator[tuple[Path, str]]:
    """Commits that touch many skills at once, as a catalog's syncs do, are left out."""
    scripts = (f"*skills/*.{suffix}" for suffix in ("py", "sh", "js", "cjs", "mjs"))
    for commit in git(catalog, "log", "--no-merges", "--format=%h", "--diff-filter=M", "--", *scripts):
        paths = git(catalog, "diff", "--name-only", f"{commit}^", commit)
        if len({path.partition("skills/")[2].partition("/")[0] for path in paths} - {""}) <= _MOST_SKILLS:
            yield catalog, commit


def judge(catalog: Path, commit: str, scratch: Path) -> tuple[str, str]:
    """Return the worst status of the commit's skills, and its first reason."""
    clone = scratch / catalog.name
    if not clone.exists():
        git(scratch, "clone", "--quiet", str(catalog.absolute()), clone.name)
    git(clone, "checkout", "--quiet", "--force", commit)
    command = [str(Path(sys.executable).with_name("skill-oracle")), "gate", "--base", f"{commit}^", "--format", "json"]
    options = ["--config", str(scratch / "few.toml"), "--cache", str(scratch / "cache")]
    done = subprocess.run([*command, *options], cwd=clone, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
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
    given, counts = parser.parse_args(), Counter[str]()
    in_turns = filter(None, itertools.chain.from_iterable(itertools.zip_longest(*map(commits, given.catalogs))))
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "few.toml").write_text(_CONFIG)
        for catalog, commit in itertools.islice(in_turns, given.commits):
            status, said = judge(catalog, commit, Path(scratch))
            counts[status] += 1
            print(f"{status:28} {catalog.name} {commit}  {said}", flush=True)
    print(f"{counts.total()} commits: {', '.join(f'{count} {name}' for name, count in counts.most_common())}")


if __name__ == "__main__":
    main()
