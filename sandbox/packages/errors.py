"""The errors that say why a package could not be fetched."""

from skill_oracle.proto.errors import BadInput, Unavailable


class PackageUnavailable(BadInput):
    """The name is not valid, or the registry answered and has nothing that fits. Asking again will not help."""


class PackageRefused(PackageUnavailable):
    """The requirements need a package that the caller ruled out."""

    def __init__(self, name: str) -> None:
        super().__init__(f"The requirements need {name}, which is installed only where the config asks for it.")
        self.name = name


class RegistryUnavailable(Unavailable):
    """The registry gave no answer, or its client is not installed. Asking again may help."""
