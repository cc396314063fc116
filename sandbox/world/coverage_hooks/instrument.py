"""Adds each language's hook to a trial."""

from skill_oracle.sandbox.spec import TrialSpec
from skill_oracle.sandbox.world.coverage_hooks import javascript, python, shell


def instrument(spec: TrialSpec) -> TrialSpec:
    """Return the spec with the files and variables that make interpreters report on the skill's code and on TLS.

    A trial with no skill needs them too, or what the agent does by itself would be found only in the skill's trials.
    """
    for language in (shell, python, javascript):
        spec = language.instrument(spec)
    return spec
