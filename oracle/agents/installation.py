"""Installs an agent from its maker's package, at locked versions, for the sandbox's Python and C library."""

import fcntl
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import structlog

from skill_oracle.proto.errors import Unavailable
from skill_oracle.proto.wire import digest_of
from skill_oracle.sandbox.world.image import build
from skill_oracle.sandbox.world.machine import linux_machine

_PYTHON, _GLIBC_MINOR = "3.13", 41

log = structlog.get_logger()


class Installation:
    """The folder in the cache that holds one agent's packages. Its name changes whenever the requirements do."""

    def __init__(self, profile: str, requirements: str) -> None:
        self._profile, self._requirements = profile, requirements
        self.digest = digest_of(requirements.split(), linux_machine(), _PYTHON)
        self.folder = build.cache_folder() / "agents" / f"{profile}-{self.digest[7:23]}"

    def ensure(self) -> None:
        try:
            self.folder.parent.mkdir(parents=True, exist_ok=True)
            with open(f"{self.folder}.lock", "w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not self.folder.exists():
                    self._install(Path(f"{self.folder}.new"))
        except OSError as error:
            raise Unavailable(f"{self._profile} cannot be installed in {self.folder}: {error.strerror}.") from None

    def _install(self, staging: Path) -> None:
        log.info("installing the agent", agent=self._profile)
        shutil.rmtree(staging, ignore_errors=True)
        tags = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(5, _GLIBC_MINOR + 1)), "musllinux_1_1"]
        command = [sys.executable, "-P", "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
        # Only wheels are installed, so that none of the agent's code runs outside the sandbox.
        command += ["--no-deps", "--no-compile", "--only-binary=:all:", f"--python-version={_PYTHON}"]
        command += [f"--platform={tag}_{linux_machine()}" for tag in tags]
        command += ["--target", str(staging)]
        command += [line for line in self._requirements.splitlines() if line and not line.startswith("#")]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", umask=0o022)
        if done.returncode:
            shutil.rmtree(staging, ignore_errors=True)
            last_lines = "\n".join(done.stderr.strip().splitlines()[-5:])
            raise Unavailable(f"pip could not install {self._profile}:\n{last_lines}\nCheck that it reaches its index.")
        _compile(staging)
        staging.rename(self.folder)


def _compile(folder: Path) -> None:
    """Compile the agent's modules to bytecode with the image's Python.

    A trial cannot write bytecode to this folder, and would not use bytecode from another version of Python.
    """
    root = build.root()
    # If the image exists only in Docker, the agent has no bytecode and starts more slowly.
    if not (loader := next(root.glob("usr/lib/*-linux-gnu/ld-linux*"), None)):
        return
    command = [str(loader), "--library-path", str(loader.parent), f"{root}/usr/bin/python{_PYTHON}"]
    command += ["-SPB", "-m", "compileall", "-qq", "--invalidation-mode=unchecked-hash", "-i", "-"]
    sources, jobs = [bytes(path) for path in folder.rglob("*.py")], os.cpu_count() or 1

    # compileall's -j option would start the image's Python again with this machine's C library, so threads share out
    # the files instead.
    def compile_share(job: int) -> None:
        share, env = b"\n".join(sources[job::jobs]), {"PYTHONHOME": str(root / "usr")}
        # Errors are ignored, because a file that fails here is compiled if it is ever imported.
        subprocess.run(command, input=share, env=env, capture_output=True, umask=0o022)

    with ThreadPoolExecutor(jobs) as pool:
        list(pool.map(compile_share, range(jobs)))
