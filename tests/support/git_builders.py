"""Builds git repositories in the current folder."""

import subprocess


def git(*arguments):
    identity = ("-c", "user.name=Test", "-c", "user.email=test@example.test")
    subprocess.run(["git", *identity, *map(str, arguments)], check=True, capture_output=True)


def commit(branch=None):
    """Commits everything, and then starts `branch`."""
    git("add", "--all")
    git("commit", "--allow-empty", "-m", "Change")
    if branch:
        git("switch", "-c", branch)


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.symlink_to(target)
