"""The processor that trials run on."""

import platform

# macOS, the BSDs and Windows have their own names for the same processors.
_LINUX_NAMES = {"arm64": "aarch64", "amd64": "x86_64"}


def linux_machine() -> str:
    """Return this machine's processor as Linux names it, which is the name in a wheel's tag."""
    name = platform.machine().lower()
    return _LINUX_NAMES.get(name, name)


def linux_markers() -> dict[str, str]:
    """Return the values that a requirement's markers of system and processor have in the sandbox."""
    return {
        "os_name": "posix",
        "sys_platform": "linux",
        "platform_system": "Linux",
        "platform_machine": linux_machine(),
    }
