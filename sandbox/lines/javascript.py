"""The hook for javascript."""

from skill_oracle.sandbox.spec import TrialSpec


def instrument(spec: TrialSpec) -> TrialSpec:
    return spec
