"""Finds the kernel setting, if any, that denies this user the namespaces of the embedded and gVisor backends."""

import functools
import os
import subprocess
import sys
from pathlib import Path

_SETTINGS = Path("/proc/sys")
_APPARMOR = "kernel.apparmor_restrict_unprivileged_userns"
# Each row has a setting, the value that restricts, the value that allows, and whether root is restricted too.
_RESTRICTIONS = (
    ("user.max_user_namespaces", "0", "15000", True),
    ("kernel.unprivileged_userns_clone", "0", "1", False),
    (_APPARMOR, "1", "0", False),
)
# AppArmor lets the user namespace be made, and then denies every capability in it. The second call needs one.
_PROBE = (
    "from skill_oracle.sandbox.world import linux; linux.unshare(linux.CLONE_NEWUSER); linux.unshare(linux.CLONE_NEWNS)"
)


def explanation() -> str:
    """Return which setting forbids the sandbox and what to do about it, or nothing if none does."""
    for name, restricts, allows, binds_root in _RESTRICTIONS:
        # A setting alone proves nothing, since an AppArmor profile or a capability may exempt this program.
        if (binds_root or os.geteuid()) and _value(name) == restricts and not _probe_passes():
            return (
                f"{'AppArmor' if name == _APPARMOR else 'This machine'} denies this user the user namespaces that the "
                f"sandbox needs ({name} is {restricts}). Do one of these:\n"
                "- Use Docker, which --backend auto then takes by itself: `sudo apt-get install docker.io && "
                "sudo usermod -aG docker $USER`, and log in again.\n"
                f"- Allow them for every program until the next boot: `sudo sysctl -w {name}={allows}`. "
                f"To keep that: `echo {name}={allows} | sudo tee /etc/sysctl.d/60-user-namespaces.conf`."
            )
    return ""


def _value(name: str) -> str:
    try:
        return _SETTINGS.joinpath(*name.split(".")).read_text().strip()
    except OSError:
        return ""


@functools.cache
def _probe_passes() -> bool:
    return not subprocess.run([sys.executable, "-P", "-c", _PROBE], capture_output=True).returncode
