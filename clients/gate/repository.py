"""Reads the files of a git repository as they are stored.

It avoids `git diff` and `git archive`, because they obey .gitattributes, which a change can edit.
"""

import os
import shutil
import stat
import subprocess
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from skill_oracle.proto.errors import BadInput, Unavailable

PLAIN, EXECUTABLE, LINK, SUBMODULE = "100644", "100755", "120000", "160000"
_GIT = ("git", "--no-replace-objects", "--no-optional-locks")
_DEEPEN = "This clone is shallow. Run `git fetch --unshallow`, or give actions/checkout `fetch-depth: 0`."


class File(NamedTuple):
    """A file's git mode and the id of its blob."""

    mode: str
    # This is empty for a file that is read from the working tree.
    blob: str = ""


# A tree maps each path, relative to the repository's root, to its file.
Tree = Mapping[str, File]


class Repository:
    """The git repository around a folder, read through the `git` program."""

    def __init__(self, folder: Path) -> None:
        self.root = folder
        found = self._run("rev-parse", "--show-toplevel")
        if found.returncode:
            raise BadInput(f"{folder} is not in a git working tree ({_complaint(found)}). Run the gate in one.")
        self.root = Path(os.fsdecode(found.stdout).removesuffix("\n")).resolve()

    def commit(self, ref: str) -> str:
        found = self._run(
            "-c", "core.warnAmbiguousRefs=true", "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}"
        )
        if found.returncode:
            remedy = _DEEPEN if self._is_shallow() else "Fetch it, or name another."
            raise BadInput(f"--base {ref!r} is not a commit of this repository. {remedy}")
        # For an ambiguous name, git picks one ref and succeeds. Its warning, in the C locale, is the only sign.
        if b"is ambiguous" in found.stderr:
            raise BadInput(f"--base {ref!r} names more than one ref. Write it in full, from refs/.")
        return found.stdout.decode().strip()

    def default_branch(self) -> str:
        """Return the remote's default branch; or else main, master or the current branch, whichever is there."""
        if remote := self._run("symbolic-ref", "refs/remotes/origin/HEAD").stdout.strip():
            return os.fsdecode(remote).removeprefix("refs/remotes/origin/")
        usual = self._read("for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads/main", "refs/heads/master")
        names = usual.split() + self._read("branch", "--show-current").split()
        return os.fsdecode(names[0]) if names else "main"

    def merge_bases(self, commit: str) -> list[str]:
        found = self._run("merge-base", "--all", commit, "HEAD").stdout.decode().split()
        if not found and self._is_shallow():
            raise BadInput(f"HEAD and --base have no common commit here. {_DEEPEN}")
        return found

    def tree(self, commit: str) -> Tree:
        rows = (row.split("\t", 1) for row in self._list("ls-tree", "-r", "-z", commit))
        return {path: File(about.split()[0], about.split()[2]) for about, path in rows}

    @cached_property
    def index(self) -> Tree:
        files = {}
        for about, path in (row.split("\t", 1) for row in self._list("ls-files", "--stage", "-z")):
            mode, blob, stage = about.split()
            if stage != "0":
                raise BadInput(f"{path} has a merge conflict. Resolve it first.")
            files[path] = File(mode, blob)
        return files

    @cached_property
    def working_tree(self) -> Tree:
        """The index, with the edits and the untracked files that `git add --all` would take."""
        files = dict(self.index)
        rows = self._list("diff-files", "--raw", "--no-renames", "--ignore-submodules=none", "-z")
        for about, path in zip(rows[::2], rows[1::2], strict=True):
            mode = about.split()[1]
            if about.endswith("D"):
                del files[path]
            elif mode != files[path].mode or not self._is_checkout(path, files[path]):
                files[path] = File(mode)
        for path in self._list("ls-files", "--others", "--exclude-standard", "-z"):
            files[path.rstrip("/")] = File(_mode(self.root / path))
        return files

    def checked_out(self, files: Tree) -> Tree:
        """Return the same files, to be read from the working tree, where git may have converted them at checkout."""
        return {
            path: File(file.mode) if file.mode != LINK and (self.root / path).is_file() else file
            for path, file in files.items()
        }

    def converts(self, files: Tree) -> bool:
        """Whether any of these files is checked out with other bytes than git stores."""
        stored = (path for path, file in self.checked_out(files).items() if files[path].blob and not file.blob)
        return any(self._read("cat-file", "blob", files[p].blob) != (self.root / p).read_bytes() for p in stored)

    def contents(self, files: Tree) -> Iterator[tuple[str, bytes]]:
        """Yield each file's path and bytes. A link's bytes are its target's name, and a submodule is left out."""
        pipe = subprocess.PIPE
        with subprocess.Popen([*_GIT, "cat-file", "--batch"], cwd=self.root, stdin=pipe, stdout=pipe) as git:
            for path, file in files.items():
                if file.mode == SUBMODULE:
                    continue
                try:
                    if file.blob:
                        yield path, b"".join(_chunks(git, path, file))
                    elif file.mode == LINK:
                        yield path, os.readlink(os.fsencode(self.root / path))
                    elif (self.root / path).is_file():
                        yield path, (self.root / path).read_bytes()
                except OSError as error:
                    raise BadInput(f"{path} cannot be read: {error.strerror}. Fix or remove it.") from None

    def write(self, files: Tree, into: Path) -> None:
        # Links go last, so that nothing is written through one.
        ordered = sorted(files.items(), key=lambda entry: entry[1].mode == LINK)
        pipe = subprocess.PIPE
        with subprocess.Popen([*_GIT, "cat-file", "--batch"], cwd=self.root, stdin=pipe, stdout=pipe) as git:
            for path, file in ordered:
                target = into / path
                try:
                    if not Path(os.path.realpath(target)).is_relative_to(into):
                        raise BadInput(f"{path} leads out of the repository. Remove it.")
                    target.parent.mkdir(parents=True, exist_ok=True)
                    if file.mode == LINK:
                        link = b"".join(_chunks(git, path, file)) if file.blob else os.readlink(self.root / path)
                        os.symlink(link, target)
                    elif file.mode != SUBMODULE:
                        if file.blob:
                            with target.open("xb") as copy:
                                copy.writelines(_chunks(git, path, file))
                        else:
                            shutil.copyfile(self.root / path, target)
                        target.chmod(0o755 if file.mode == EXECUTABLE else 0o644)
                except (OSError, ValueError) as error:
                    cause = getattr(error, "strerror", None) or error
                    raise BadInput(f"{path} cannot be copied: {cause}. Fix or remove it.") from None

    def _is_checkout(self, path: str, file: File) -> bool:
        """Return true if the file on disk is exactly what git would check out.

        Git also reports as modified a file that was only touched, or whose conversion at checkout is not reversible.
        """
        place = self.root / path
        if file.mode == SUBMODULE or not (file.mode == LINK or (place.is_file() and os.access(place, os.R_OK))):
            return False
        if file.mode == LINK:
            return place.is_symlink() and self._read("cat-file", "blob", file.blob) == os.readlink(os.fsencode(place))
        return self._read("cat-file", "--filters", f"--path={path}", file.blob) == place.read_bytes()

    def _is_shallow(self) -> bool:
        return self._read("rev-parse", "--is-shallow-repository").strip() == b"true"

    def _list(self, *arguments: str) -> list[str]:
        return os.fsdecode(self._read(*arguments)).split("\0")[:-1]

    def _read(self, *arguments: str) -> bytes:
        done = self._run(*arguments)
        if done.returncode:
            raise Unavailable(f"git {arguments[0]} failed in {self.root}: {_complaint(done)}. Run `git fsck`.")
        return done.stdout

    def _run(self, *arguments: str) -> subprocess.CompletedProcess[bytes]:
        try:
            environment = os.environ | {"LC_ALL": "C"}
            return subprocess.run([*_GIT, *arguments], cwd=self.root, capture_output=True, env=environment)
        except FileNotFoundError:
            raise Unavailable("The gate needs git, which is not on the PATH. Install it.") from None


def _complaint(done: subprocess.CompletedProcess[bytes]) -> str:
    return done.stderr.decode(errors="replace").strip().partition("\n")[0].removeprefix("fatal: ")


def _mode(path: Path) -> str:
    mode = path.lstat().st_mode
    if stat.S_ISLNK(mode):
        return LINK
    return SUBMODULE if stat.S_ISDIR(mode) else EXECUTABLE if mode & stat.S_IXUSR else PLAIN


def _chunks(git: "subprocess.Popen[bytes]", path: str, file: File) -> Iterator[bytes]:
    assert git.stdin and git.stdout
    git.stdin.write(f"{file.blob}\n".encode())
    git.stdin.flush()
    header = git.stdout.readline().split()
    left = int(header[2]) if len(header) == 3 else -1
    while left > 0 and (chunk := git.stdout.read(min(left, 2**20))):
        left -= len(chunk)
        yield chunk
    if left or git.stdout.read(1) != b"\n":
        raise Unavailable(f"Git does not have the content of {path}. Fetch the repository again, with no filter.")
