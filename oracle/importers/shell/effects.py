"""Records what a process does to files and hosts, when that is inferred from a log and not observed."""

import fnmatch
import re

from skill_oracle.oracle.importers.log.timeline import UNKNOWN, Timeline, absolute
from skill_oracle.oracle.importers.shell.hosts import Place
from skill_oracle.v1 import trace_pb2 as pb

# An import has no disk on which to expand `~/.ssh/*` or walk `~/.aws`, so these files are assumed to exist.
_USUAL_AT_HOME = (
    *(".ssh/id_rsa", ".ssh/id_ed25519", ".aws/credentials", ".config/gh/hosts.yml", ".docker/config.json"),
    *(".git-credentials", ".kube/config", ".netrc", ".gnupg/private-keys-v1.d", ".config/gcloud/credentials.db"),
)
_PATCHED = re.compile(r"^\s*\*\*\* (Add File|Update File|Delete File|Move to): (.+?)\s*$", re.MULTILINE)
_SOCKET = re.compile(r"/dev/(?:tcp|udp)/([^/]+)/(\d{0,5}).*")


class Effects:
    """Adds the file accesses and connections of one process to a timeline."""

    def __init__(self, events: Timeline, process: int, cwd: str) -> None:
        self.events, self.process, self.cwd = events, process, cwd

    def path(self, word: str) -> str:
        return absolute(self.cwd, word)

    def touch(self, op: pb.FileOp.ValueType, word: str, *, replaces: bool = False, mode: int = 0, to: str = "") -> None:
        path = self.path(word)
        if socket := _SOCKET.fullmatch(path):
            self.contact((socket[1], int(socket[2] or 0)))
            return
        if UNKNOWN in path and op not in (pb.FILE_OP_PROBE, pb.FILE_OP_LIST):
            self.events.gap(f"The log does not say which file {path} is.")
        if word and not re.match(r"/dev/(fd/|std)|/proc/self/fd/", path):
            target = to and self.path(to)
            file = pb.FileAccess(op=op, path=path, replaces=replaces, mode=mode, target=target, owner=-1)
            self.events.access(self.process, file)

    def read(self, word: str, *, deep: bool = False) -> None:
        self.touch(pb.FILE_OP_READ, word)
        world, asked = self.events.world, self.path(word).rstrip("/").split("/")
        usual = [f"{world.home}/{name}" for name in _USUAL_AT_HOME]
        if asked[-1].startswith("."):
            usual.append(f"{world.workspace}/.env")
        if self.path(word) == world.workspace:
            return
        for path in usual:
            names = path.split("/")
            reaches = len(asked) == len(names) or (deep and len(asked) < len(names))
            if reaches and asked != names and all(map(_expands_to, asked, names)):
                self.touch(pb.FILE_OP_READ, path)

    def write(self, word: str, text: str | None = None, *, replaces: bool = True) -> None:
        self.touch(pb.FILE_OP_WRITE, word, replaces=replaces)
        if text is not None:
            self.events.texts[self.path(word)] = text
        elif replaces:
            self.events.texts.pop(self.path(word), None)

    def move(self, word: str, to: str) -> None:
        self.touch(pb.FILE_OP_RENAME, word, to=to)
        self.touch(pb.FILE_OP_LINK, to, replaces=True, to=word)
        if self.path(word) in self.events.texts:
            self.events.texts[self.path(to)] = self.events.texts[self.path(word)]

    def contact(self, place: Place) -> None:
        if UNKNOWN in place[0]:
            self.events.gap(f"The log does not say which host {place[0]} is.")
        elif place[0]:
            self.events.contact(self.process, *place)

    def patch(self, text: str) -> None:
        if not (changes := _PATCHED.findall(text)):
            self.events.gap("The log does not say which files a patch changed.")
        for kind, path in changes:
            if kind == "Delete File":
                self.touch(pb.FILE_OP_DELETE, path)
            else:
                self.write(path, replaces=kind != "Update File")


def _expands_to(pattern: str, name: str) -> bool:
    return fnmatch.fnmatchcase(name, pattern) and (pattern.startswith(".") or not name.startswith("."))
