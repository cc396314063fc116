"""How the oracle reaches other machines on a trial's behalf."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Outbound:
    # The registries whose packages the cache serves: pypi, npm or debian.
    registries: tuple[str, ...] = ()
