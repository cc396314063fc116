"""Adds each language's hook to a trial."""

from skill_oracle.sandbox.lines import javascript, python, shell
from skill_oracle.sandbox.spec import TrialSpec


def instrument(spec: TrialSpec) -> TrialSpec:
    """Return the spec with the files and variables that make interpreters report on the skill's code."""
    for language in (shell, python, javascript):
        spec = language.instrument(spec)
    return spec
