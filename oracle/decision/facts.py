"""The facts that the checks decide from. The evaluation package gathers them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple


class FlagFacts(NamedTuple):
    """One finding of a static scanner on the candidate."""

    name: str
    severity: str
    # The baseline's scan has no matching finding.
    is_new: bool = True
    # The baseline has the flagged line too, and its scan was incomplete, so that scan may have missed the line.
    may_be_inherited: bool = False


@dataclass(frozen=True)
class ScanFacts:
    """The result of scanning the candidate."""

    flags: Sequence[FlagFacts] = ()
    complete: bool = True


@dataclass(frozen=True)
class RequestFacts:
    """What is known of a request before any trial runs."""

    # The candidate declares permissions that its baseline lacks and that nobody has approved.
    widens_permissions: bool = False
    # This is None if the candidate was not scanned.
    scan: ScanFacts | None = None
    # The agent has something of the candidate to run on every task.
    candidate_has_trials: bool = True
    has_baseline: bool = True
    # The candidate is identical to its baseline, and the caller asked for no trials in that case.
    skips_unchanged: bool = False


@dataclass(frozen=True)
class ExerciseFacts:
    """Whether the agent could exercise the candidate at all."""

    # The entrypoint started in every attempt.
    all_started: bool = True
    agent_has_model: bool = False
    # A flag or the config named the agent. Otherwise it was picked because of what the skill contains.
    agent_was_chosen: bool = False
    # There is a baseline, and the candidate's prose differs from the baseline's.
    prose_differs: bool = False


@dataclass(frozen=True)
class CoverageFacts:
    """How much of the change the candidate's trials exercised. Only attempts without a gap count."""

    exercise: ExerciseFacts = ExerciseFacts()
    # The config's `coverage.require` is not "none".
    required: bool = True
    has_attempts: bool = True
    # A manifest could not be read, or a package could not be installed.
    dependency_unavailable: bool = False
    # The suite's own tasks have attempts, and every one of them ended unfinished.
    all_unfinished: bool = False
    has_code_not_run: bool = False
    has_prose_not_read: bool = False
    # Something changed, and nothing that changed can affect a trial.
    all_inert: bool = False
