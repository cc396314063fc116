"""The config's `[dependencies]` table."""

from skill_oracle.rules.schema import Strict


class DependencySettings(Strict):
    """The packages that the operator adds to those which are worked out from a skill."""
