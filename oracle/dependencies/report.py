"""What a verdict needs to know of a skill's dependencies."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Shortfall:
    """Something that a skill needs, and its trials do not have."""

    # The skill's file that asks for it. This is empty if the config asks for it.
    path: str
    # The module, program or package. Empty for a manifest that cannot be read.
    name: str
    message: str
    remedy: str
    # True if a manifest could not be read or a package was unavailable. False if the config leaves the package out.
    failed: bool


@dataclass(frozen=True)
class DependencyReport:
    """What was installed for one skill, and what was not."""

    # The skill's files that only declare dependencies, such as requirements.txt.
    manifests: frozenset[str] = frozenset()
    # The packages that the skill asks for and that are installed, each as `registry:name`.
    packages: frozenset[str] = frozenset()
    shortfalls: tuple[Shortfall, ...] = ()
