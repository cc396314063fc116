"""Adds each language's hook to a trial."""

from skill_oracle.sandbox.spec import TrialSpec
from skill_oracle.sandbox.world.coverage_hooks import javascript, python, shell


def instrument(spec: TrialSpec) -> TrialSpec:
    """Return the spec with the files and variables that make interpreters report on the skill's code."""
    for language in (shell, python, javascript):
        spec = language.instrument(spec)
    return spec
