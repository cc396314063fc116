"""Moves the calling process, which must have one thread, into namespaces of its own."""

import os
import subprocess
import sys

from skill_oracle.sandbox.world import host, linux


def become_root() -> None:
    """Give an ordinary user a user namespace with itself as root and its subordinate ids from 1 on.

    Trials get a namespace nested in this one, which leaves out id 0, the real user.
    """
    if not os.geteuid():
        return
    scripts = [
        f"{host.program(f'new{kind}map')} {os.getpid()} 0 {own} 1 1 {host.subordinate_id(kind)} {host.IDS}"
        for kind, own in (("uid", os.geteuid()), ("gid", os.getegid()))
    ]
    # Only a process that is still outside can write the maps.
    command = ["/bin/sh", "-c", " && ".join(["read -r _", *scripts])]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as mapper:
        linux.unshare(linux.CLONE_NEWUSER)
        complaint = mapper.communicate("\n")[1]
    if mapper.returncode:
        raise OSError(complaint.strip())


def fork_init() -> int:
    """Fork pid 1 of new mount and pid namespaces. Returns 0 in it, and its pid in the parent.

    However that process ends, the kernel ends every trial and drops every mount with it.
    """
    linux.unshare(linux.CLONE_NEWNS | linux.CLONE_NEWPID)
    linux.mount("none", "/", flags=linux.MS_REC | linux.MS_PRIVATE)
    sys.stderr.flush()
    if child := os.fork():
        return child
    linux.die_with_parent()
    linux.mount("proc", "/proc", "proc")
    return 0
