"""The two ways in which a package is not had."""

from skill_oracle.proto.errors import BadInput, Unavailable


class PackageUnavailable(BadInput):
    """The name is not valid, or the registry answered and has nothing that fits. Asking again will not help."""


class RegistryUnavailable(Unavailable):
    """The registry gave no answer, or its client is not installed. Asking again may help."""
