"""The settings of a trial's pip, uv, npm and apt, for the registries that the package cache serves."""

from collections.abc import Iterator

from skill_oracle.sandbox.spec import SeedFile, TrialSpec

# The cache answers a first request only once it has the whole file, so each client gets a long timeout.
_VARIABLES = {
    "pypi": {"UV_HTTP_TIMEOUT": "600"},
    # The audit uploads the list of packages, and the notifier asks for npm itself.
    "npm": {"NPM_CONFIG_AUDIT": "false", "NPM_CONFIG_UPDATE_NOTIFIER": "false"},
}
# apt would hand its files to another user, look for a chroot, and have debconf read /etc/shadow.
_APT = """Acquire::http::Timeout "600";
Acquire::Languages "none";
APT::Sandbox::User "root";
Dir::Bin::ischroot "/usr/bin/true";
#clear DPkg::Pre-Install-Pkgs;
"""
_PIP = "[global]\ntimeout = 600\n"
# This is in a file, since the rules would not see a skill set a variable that the trial already had.
_OUTSIDE_VIRTUAL_ENVIRONMENTS = "break-system-packages = true\n"


def variables(spec: TrialSpec) -> dict[str, str]:
    return {name: value for one in spec.outbound.registries for name, value in _VARIABLES.get(one, {}).items()}


def files(spec: TrialSpec) -> Iterator[SeedFile]:
    """Yield the configuration files. A task's own file at the same path is kept instead."""
    if "pypi" in spec.outbound.registries:
        settings = _PIP if spec.outbound.keeps_python_managed else _PIP + _OUTSIDE_VIRTUAL_ENVIRONMENTS
        yield SeedFile("/etc/pip.conf", settings.encode(), owner=0, yields=True)
    if "debian" in spec.outbound.registries:
        yield SeedFile("/etc/apt/apt.conf.d/80network", _APT.encode(), owner=0, yields=True)
