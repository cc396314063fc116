"""What the embedded backend needs of the machine, and how to get what is missing."""

import os
import pwd
import shutil
import subprocess
import sys
from pathlib import Path

from skill_oracle.proto.errors import Unavailable
from skill_oracle.sandbox.world import restrictions

IDS = 65536
# Far above the ranges that useradd hands out, and below those that systemd keeps for containers.
_ROOT_FIRST_ID = 1_900_000_000
_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")

SETUP = "Run `skill-oracle setup`."


def search_path() -> str:
    """An ordinary user's PATH often lacks the folders that hold runc and nft."""
    return os.environ.get("PATH", "/usr/bin:/bin") + ":/usr/sbin:/sbin"


def program(name: str) -> str:
    if found := shutil.which(name, path=search_path()):
        return found
    raise Unavailable(f"The sandbox needs the program {name}, which is not installed. {SETUP}")


def missing_packages(*, to_build: bool) -> list[str]:
    needs = {"runc": "runc", "nft": "nftables", "ip": "iproute2"}
    if os.geteuid():
        needs["newuidmap"] = "uidmap"
    if to_build:
        needs["mmdebstrap"] = "mmdebstrap"
    missing = [package for name, package in needs.items() if not shutil.which(name, path=search_path())]
    return missing + (["debian-archive-keyring"] if to_build and not _KEYRING.exists() else [])


def check(*, to_build: bool) -> None:
    if sys.platform != "linux":
        raise Unavailable("The sandbox needs Linux. Use --server with an oracle on a Linux machine.")
    if restricted := restrictions.explanation():
        raise Unavailable(restricted)
    if missing := missing_packages(to_build=to_build):
        raise Unavailable(f"The sandbox needs system packages that are missing: {', '.join(missing)}. {SETUP}")
    if os.geteuid():
        subordinate_id("uid")
        subordinate_id("gid")


def install(packages: list[str]) -> None:
    names = " ".join(packages)
    sudo = ["sudo"] if os.geteuid() else []
    if not all(shutil.which(name) for name in (*sudo, "apt-get")):
        raise Unavailable(f"These packages cannot be installed from here: {names}. Install them as root.")
    apt = [*sudo, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq", "-o", "DPkg::Lock::Timeout=300"]
    # One broken source fails an update, though the install may not need that source.
    subprocess.run([*apt, "update"], stdout=sys.stderr, check=False)
    if subprocess.run([*apt, "install", "--no-install-recommends", *packages], stdout=sys.stderr).returncode:
        raise Unavailable(f"apt-get could not install {names}. Install them as root, then run setup again.")


def subordinate_id(kind: str) -> int:
    """Return the first id of this user's range in /etc/subuid or /etc/subgid."""
    try:
        user = pwd.getpwuid(os.geteuid()).pw_name
        lines = Path(f"/etc/sub{kind}").read_text().splitlines()
    except (KeyError, OSError):
        user, lines = str(os.geteuid()), []
    for owner, first, count in (line.split(":") for line in lines if line.count(":") == 2):
        if owner in (user, str(os.geteuid())) and int(count) >= IDS:
            return int(first)
    raise Unavailable(
        f"/etc/sub{kind} gives {user} no range of {IDS} ids for the sandbox. "
        f"As root, with a range that nobody has: usermod --add-sub{kind}s 200000-265535 {user}"
    )


def first_id() -> int:
    """Return the id that the trial's root has in the runner's user namespace. It is never a real user's."""
    return 1 if os.geteuid() else _ROOT_FIRST_ID


def namespace_remedy(error: OSError) -> Unavailable:
    return Unavailable(
        restrictions.explanation()
        or f"This machine does not allow the sandbox ({error.strerror or error}). It needs Linux 5.14 or later "
        "with user namespaces. Inside a container, make that container privileged. Or use --backend docker."
    )
