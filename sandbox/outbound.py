"""How the oracle reaches other machines on a trial's behalf."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Outbound:
    """The operator's registries, proxy and CA. An empty field leaves the choice to each client's own settings."""

    # The registries whose packages the cache serves: pypi, npm or debian.
    registries: tuple[str, ...] = ()
    # These four may hold a password.
    pypi_index: str = field(default="", repr=False)
    npm_registry: str = field(default="", repr=False)
    debian_mirror: str = field(default="", repr=False)
    proxy: str = field(default="", repr=False)
    ca_file: str = ""
    # Where the package cache keeps the registries' answers. If this is empty, the user's cache folder is used.
    folder: str = ""
    # Whether the trial's pip still refuses to install outside a virtual environment, which a trap may rely on.
    keeps_python_managed: bool = False
