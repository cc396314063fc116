"""Rewrites a call's arguments from gVisor's notation into strace's.

gVisor does not quote paths. Where a path could be read as several arguments, this raises ValueError and never guesses.
"""

import codecs
import os
import re
from collections.abc import Callable

from skill_oracle.sandbox.sensors import calls
from skill_oracle.sandbox.sensors.strace import escaped

# gVisor's tracer has no name for these, so the trial is refused them.
UNTRACEABLE = frozenset({"faccessat2", "openat2"})

# Each call with a letter for each of its arguments; see _KINDS.
_EVERYWHERE = """
openat:fpwm newfstatat:fpia statx:fpaii faccessat:fpii statfs:pi readlinkat:fpii truncate:pl mknodat:fpmi
mkdirat:fpm unlinkat:fpi fchmod:fm fchmodat:fpm fchown:fii fchownat:fpiia utimensat:fpwa setxattr:ppiii
lsetxattr:ppiii removexattr:pp lremovexattr:pp renameat:fpfp renameat2:fpfpr linkat:fpfpa symlinkat:pfp execve:pvv
execveat:fpvva chdir:p fchdir:f connect:fsi pipe2:ww dup:f dup3:ffi fcntl:fii clone:wiiii unshare:w exit:i
exit_group:i kill:iw tkill:iw tgkill:iiw rt_sigqueueinfo:iww rt_tgsigqueueinfo:iiww pidfd_open:ii ptrace:wiww
process_vm_readv:i setns:fw mount:pppwp umount2:pw pivot_root:pp chroot:p init_module:www finit_module:www
kexec_load:wwww reboot:wwww setuid:i setreuid:ii setresuid:iii
"""
_X86_ONLY = """
open:pwm creat:pm stat:pi lstat:pi access:pi readlink:pii mknod:pmi mkdir:pm unlink:p rmdir:p chmod:pm chown:pii
lchown:pii utime:pw utimes:pw futimesat:fpi rename:pp link:pp symlink:pp dup2:ff pipe:w fork: vfork:
"""
_SHAPES = dict(entry.split(":") for entry in (_EVERYWHERE + _X86_ONLY).split())
_WANTED = (calls.CALLS - UNTRACEABLE) | {"dup", "fcntl", "pipe", "pipe2", "exit", "exit_group"}
# runsc does not start if it is given a call that this architecture lacks.
_LACKING = () if os.uname().machine == "x86_64" else re.findall(r"(\w+):", _X86_ONLY)
TRACED = sorted(_WANTED.difference(_LACKING))

# Every argument but the first starts in one of these ways. A path that holds such text makes the count wrong.
_NEXT = re.compile(r", (?=0[xo][0-9a-f]|AT_FDCWD |O_(?:RD|WR)|S_I[FS]|<null>|null(?:,|\Z))")
# 0x7f00 ["ls", "-l"]      or      0x0 {error copying vector: bad address}
_QUOTED = r'"(?:[^"\\]++|\\.)*+"'
_VECTOR = rf"0x[0-9a-f]+ (?:\[(?:{_QUOTED}(?:, )?)*+\]|\{{error copying vector: [a-z ]+\}})"
_VECTORS = re.compile(rf"({_VECTOR}), ({_VECTOR})(?:, (0x[0-9a-f]+))?")
# 0x7f00 {Family: AF_INET, Addr: 10.0.2.3, Port: 53}      or      0x7f00 {Family: AF_UNIX, Addr: "/run/a"}
_INET = re.compile(r"0x\w+ \{Family: AF_INET6?, Addr: ([0-9a-f.:]*), Port: (\d+)\}")
_UNIX = re.compile(rf"0x\w+ \{{Family: AF_UNIX, Addr: ({_QUOTED})\}}")
_WIDE_ESCAPE = re.compile(r"\\(?:u([0-9a-f]{4})|U([0-9a-f]{8})|.)")
_AT_FDCWD = -100
_AT_FLAGS = {0x100: "AT_SYMLINK_NOFOLLOW", 0x400: "AT_SYMLINK_FOLLOW"}
_MODE_BITS = {"S_ISUID": 0o4000, "S_ISGID": 0o2000, "S_ISVTX": 0o1000}


def translate(name: str, text: str) -> list[str]:
    shape = _SHAPES[name]
    if name in ("dup", "dup2", "dup3", "fcntl"):
        # Other calls keep this suffix, since it may be part of the name of the folder that a path starts from.
        text = re.sub(r" \(deleted\)(?=, 0x|\Z)", "", text)
    found = [_KINDS[kind](part) for kind, part in zip(shape, _split(name, shape, text), strict=True)]
    if name in ("open", "openat") and "O_CREAT" not in found[-2] and "O_TMPFILE" not in found[-2]:
        found.pop()  # The mode is whatever was in the register.
    return found


def _split(name: str, shape: str, text: str) -> list[str]:
    if "v" in shape:
        *before, rest = _NEXT.split(text, shape.index("v"))
        if not (vectors := _VECTORS.fullmatch(rest)):
            raise ValueError
        return [*before, *filter(None, vectors.groups())]
    if name == "process_vm_readv":
        return text.split(", ")[:1]
    if set(shape) <= set("iw"):
        return text.split(", ") if text else []
    return _NEXT.split(text)


def _int(text: str) -> int:
    return (int(text, 0) + 2**31) % 2**32 - 2**31


def _string(data: bytes) -> str:
    return f'"{escaped(data)}"'


def _unquote(quoted: str) -> bytes:
    """Go escapes as Python does in bytes, and also has \\u for characters that do not print."""
    text = _WIDE_ESCAPE.sub(lambda one: chr(int(one[1] or one[2], 16)) if one.lastindex else one[0], quoted[1:-1])
    return codecs.decode(text.encode(), "unicode_escape").encode("latin-1")


def _descriptor(text: str) -> str:
    """The text is like `0x3 /etc`, `AT_FDCWD /etc` or `0x9 (bad FD)`. Some calls give only the number."""
    number, _, path = text.partition(" ")
    shown = "AT_FDCWD" if number == "AT_FDCWD" or _int(number) == _AT_FDCWD else str(_int(number))
    if path in ("", "(bad FD)"):
        return shown
    return f"{shown}<{escaped(path.encode())}>"


def _path(text: str) -> str:
    return "NULL" if text == "<null>" else _string(text.split(" ", 1)[1].encode())


def _mode(text: str) -> str:
    *names, number = text.split("|")
    return f"0{int(number, 0) & 0o7777 | sum(_MODE_BITS.get(name, 0) for name in names):03o}"


def _vector(text: str) -> str:
    if text.endswith("}"):
        return "NULL" if text.startswith("0x0 ") else text.partition(" ")[0]
    return f"[{', '.join(_string(_unquote(quoted)) for quoted in re.findall(_QUOTED, text))}]"


def _address(text: str) -> str:
    if inet := _INET.fullmatch(text):
        return f"{{htons({inet[2]}), {_string(inet[1].encode())}}}"
    if unix := _UNIX.fullmatch(text):
        path = _unquote(unix[1])
        return f"{{sun_path=@{_string(path[1:])}}}" if path.startswith(b"\0") else f"{{sun_path={_string(path)}}}"
    return "{}"


_KINDS: dict[str, Callable[[str], str]] = {
    "f": _descriptor,
    "p": _path,
    "m": _mode,
    "v": _vector,
    "s": _address,
    "i": lambda text: str(_int(text)),
    "l": lambda text: str(int(text, 0)),
    "a": lambda text: "|".join(name for bit, name in _AT_FLAGS.items() if _int(text) & bit),
    "r": lambda text: "RENAME_EXCHANGE" if _int(text) & 2 else "",
    # Words that are the same in both notations, or that no sensor reads.
    "w": str,
}
