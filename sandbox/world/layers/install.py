"""Runs inside the sandbox, as root: installs the packages in /mnt, and prints an archive of all that changed.

If that fails, it prints the cause and exits 1. It imports only the standard library.

Debian's packages and those in `pypi` were chosen by the operator or by our table, and go to their usual places. Those
in `pypi-unlisted` and `npm` may be a skill's choice, so none of their code runs here, and they replace no file.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import tarfile
from pathlib import Path

# Only trials have this on their PATH, at its end. A task's verifier, which is not watched, does not.
PROGRAMS = "/opt/packages/bin"

_INPUTS = Path("/mnt")
_UNLISTED = Path("/opt/packages/python")
# Node looks here from every folder, for `import` as for `require`.
_NODE_MODULES = Path("/node_modules")
_KEPT = ("/etc", "/opt", "/usr", "/var/cache/fontconfig", "/var/lib", str(_NODE_MODULES))
_ENV = {"PATH": "/usr/sbin:/usr/bin", "HOME": "/tmp", "LANG": "C.UTF-8", "DEBIAN_FRONTEND": "noninteractive"}
_PIP = ("python3", "-m", "pip", "install", "--no-index", "--no-deps", "--ignore-installed", "--break-system-packages")


def _run(*argv: str | Path) -> None:
    done = subprocess.run(argv, env=_ENV, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    if done.returncode:
        sys.exit(done.stdout.decode(errors="replace"))


def _install_debian(packages: list[Path]) -> None:
    options = ["--force-unsafe-io", *(f"--path-exclude=/usr/share/{name}/*" for name in ("doc", "info", "locale"))]
    settings = [f"-oDPkg::Options::={option}" for option in options]
    settings += ["-oAPT::Sandbox::User=root", "-oDpkg::Use-Pty=0"]
    _run("apt-get", "install", "--yes", "--allow-downgrades", "--no-install-recommends", *settings, *packages)


def _install_unlisted(wheels: list[Path]) -> None:
    _run(*_PIP, "--target", _UNLISTED, *wheels)
    _link_programs(_UNLISTED / "bin")
    # This also runs the packages' own .pth files, as they would run on a user's machine.
    line = f"import os, site; {PROGRAMS!r} in os.environ.get('PATH', '') and site.addsitedir({str(_UNLISTED)!r})\n"
    Path(sysconfig.get_path("purelib"), "packages.pth").write_text(line)


def _link_programs(folder: Path) -> None:
    Path(PROGRAMS).mkdir(parents=True, exist_ok=True)
    for program in folder.glob("*"):
        if not (link := Path(PROGRAMS, program.name)).is_symlink():
            link.symlink_to(program)


def _install() -> None:
    if packages := sorted(_INPUTS.glob("debian/*.deb")):
        _install_debian(packages)
    if wheels := sorted(_INPUTS.glob("pypi/*.whl")):
        _run(*_PIP, *wheels)
    if wheels := sorted(_INPUTS.glob("pypi-unlisted/*.whl")):
        _install_unlisted(wheels)
    if (modules := _INPUTS / "npm/node_modules").exists():
        shutil.copytree(modules, _NODE_MODULES, symlinks=True, copy_function=shutil.copy)
        _link_programs(_NODE_MODULES / ".bin")


def _listing() -> dict[str, tuple[int, ...]]:
    found: dict[str, tuple[int, ...]] = {}
    for top in _KEPT:
        for folder, folders, files in os.walk(top):
            for path in (folder, *(f"{folder}/{name}" for name in folders + files)):
                status = os.lstat(path)
                found[path] = status.st_mode, status.st_uid, status.st_gid, status.st_size, status.st_mtime_ns
    return found


def _in_whole_seconds(member: tarfile.TarInfo) -> tarfile.TarInfo:
    """Python's bytecode is valid for the whole second of its source's time, and a fraction may be rounded up."""
    member.mtime = int(member.mtime)
    return member


def main() -> None:
    os.umask(0o022)
    before = _listing()
    _install()
    changed = {Path(path) for path, status in _listing().items() if before.get(path) != status}
    changed |= {parent for path in changed for parent in path.parents[:-1]}
    with tarfile.open(fileobj=sys.stdout.buffer, mode="w|", bufsize=2**16) as archive:
        for path in sorted(changed):
            archive.add(path, recursive=False, filter=_in_whole_seconds)


if __name__ == "__main__":
    main()
