"""Keeps a registry's first answer on disk, so that every later trial gets the same bytes."""

import fcntl
import shutil
from collections.abc import Callable
from pathlib import Path

from skill_oracle.sandbox.packages.errors import PackageUnavailable, RegistryUnavailable


def pinned(path: Path, fetch: Callable[[Path], object]) -> Path:
    """Return `path`. If no process has made that file yet, call `fetch` to make it first.

    That a package does not exist is an answer, and is kept. A registry's failure is not.
    """
    if path.exists():
        return path
    absent, staging = Path(f"{path}.absent"), Path(f"{path}.new")
    try:
        if not absent.exists():
            staging.parent.mkdir(parents=True, exist_ok=True)
            with open(f"{path}.lock", "w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not (path.exists() or absent.exists()):
                    _fill(path, absent, staging, fetch)
        if not path.exists():
            raise PackageUnavailable(absent.read_text())
    except OSError as error:
        raise RegistryUnavailable(
            f"The package cache cannot use {path.parent}: {error.strerror}. Set packages.folder in the config."
        ) from None
    return path


def _fill(path: Path, absent: Path, staging: Path, fetch: Callable[[Path], object]) -> None:
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir()
    try:
        fetch(staging / "answer")
        (staging / "answer").rename(path)
    except PackageUnavailable as error:
        (staging / "error").write_text(str(error))
        (staging / "error").rename(absent)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
