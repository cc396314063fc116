"""What a trial's own pip, uv, npm and apt are told, where the package cache serves them."""

from collections.abc import Iterator

from skill_oracle.sandbox.spec import SeedFile, TrialSpec

# A first answer comes only when the oracle has the whole file, so each client is made to wait for it.
_VARIABLES = {
    "pypi": {"UV_HTTP_TIMEOUT": "600"},
    # The audit uploads the list of packages, and the notifier asks for npm itself.
    "npm": {"NPM_CONFIG_AUDIT": "false", "NPM_CONFIG_UPDATE_NOTIFIER": "false"},
}
_FILES = {
    # Debian's pip refuses to install outside a virtual environment. The setting is in a file, since the rules
    # would not see a skill set a variable that the trial already had.
    "pypi": ("/etc/pip.conf", "[global]\ntimeout = 600\nbreak-system-packages = true\n"),
    "debian": ("/etc/apt/apt.conf.d/80network", 'Acquire::http::Timeout "600";\nAcquire::Languages "none";\n'),
}


def variables(spec: TrialSpec) -> dict[str, str]:
    return {name: value for one in spec.outbound.registries for name, value in _VARIABLES.get(one, {}).items()}


def files(spec: TrialSpec) -> Iterator[SeedFile]:
    """A task's own file of the same name stays."""
    for path, text in filter(None, map(_FILES.get, spec.outbound.registries)):
        yield SeedFile(path, text.encode(), owner=0, yields=True)
