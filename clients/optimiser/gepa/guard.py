"""Checks each candidate before it enters gepa's pool, either by selection or by a merge, which bypasses selection."""

import logging
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from gepa.strategies.proposal_selection import AllImprovements

from skill_oracle.clients.optimiser.answers import Answer, Evaluation, NotExercised
from skill_oracle.clients.optimiser.mutants import Mutant, skill_of
from skill_oracle.proto import bundle
from skill_oracle.proto.errors import BadInput, InvalidSkill
from skill_oracle.v1.skill_pb2 import Skill

FEEDBACK = "Earlier proposals that were rejected as unsafe"
DROPPED = "Earlier proposals that were dropped because the trials did not exercise all that they changed"
INVALID = "Earlier proposals that were dropped because they were no valid skill"
# These are faults of one proposal, and need not end the search.
DROPPING = (NotExercised, InvalidSkill)
_MOST_REMEMBERED = 5
_log = logging.getLogger(__name__)


class MutantChecks(Protocol):
    """The methods of `Constraint` that a gepa run calls."""

    @property
    def tasks(self) -> list[str]: ...

    @property
    def scored_tasks(self) -> list[str]: ...

    def evaluate(self, mutant: Mutant, tasks: Iterable[str] | None = None) -> Evaluation: ...

    def check(self, mutant: Mutant) -> Answer: ...

    def explain(self, mutant: Mutant, *, repair: bool = False) -> Answer: ...


@dataclass(frozen=True)
class GuardSettings:
    """A constraint, its root skill, and the caller's options for one gepa run."""

    constraint: MutantChecks
    root: Skill
    render: Callable[[Any], Mutant] | None
    finalists_only: bool
    explain: bool = False
    repair: bool = False


class Escape(BaseException):
    """Carries an error out of a gepa callback. It is a BaseException because gepa suppresses every Exception there."""


class Guard:
    """Keeps rejected candidates out of gepa's pool. It serves both as the selection strategy and as a callback."""

    def __init__(self, settings: GuardSettings, seed: Any) -> None:
        constraint, root, render = settings.constraint, settings.root, settings.render
        self.constraint, self.finalists_only, self.is_text = constraint, settings.finalists_only, isinstance(seed, str)
        self.selection: Any = AllImprovements()
        self.state: Any = None
        # The candidate that the adapter was last given.
        self.scored: Any = None
        self._render = render
        self._reasons: dict[str, list[str]] = {}
        self._explains, self._repairs = settings.explain or settings.repair, settings.repair
        if settings.repair and render:
            raise BadInput(
                "A repair is a skill, and render cannot turn one back into a candidate. "
                "Name each component by its path, or pass explain=True in place of repair."
            )
        if not seed:
            raise BadInput("seed_candidate is missing. Give the root's SKILL.md text, or its texts by their paths.")
        self._root, self._root_digest = root, bundle.digest(root)
        self._manifest = bundle.manifest(root).path
        # A component that is not a file of the root would become a new file that no agent reads, and always pass.
        if not (render or self.is_text) and (stray := seed.keys() - {file.path for file in root.files}):
            raise BadInput(
                f"The component {min(stray)!r} is no file of the root skill. Name each component by its path, "
                "or pass render, a function from a candidate to a mutant."
            )
        if not self.is_root(seed) and not (answer := constraint.check(self.mutant(seed))):
            raise BadInput(f"seed_candidate is not the root, and is rejected. Start from the root. {answer.reason}")

    def mutant(self, candidate: Any) -> Mutant:
        if self.is_text and isinstance(candidate, Mapping):
            (candidate,) = candidate.values()
        if self._render:
            return self._render(candidate)
        return {self._manifest: candidate} if self.is_text else dict(candidate)

    def is_root(self, candidate: Any) -> bool:
        return bundle.digest(skill_of(self.mutant(candidate), self._root)) == self._root_digest

    def remember(self, reason: str, heading: str = FEEDBACK) -> None:
        if reason:
            others = (old for old in self._reasons.get(heading, ()) if old != reason)
            self._reasons[heading] = [*others, reason][-_MOST_REMEMBERED:]

    def drop(self, candidate: Any, error: NotExercised | InvalidSkill) -> dict[str, str]:
        """Record and return why a candidate is dropped. For the root, raise, since no proposal can fix the set-up."""
        if self.is_root(candidate) or (isinstance(error, InvalidSkill) and error.role != "candidate"):
            raise error
        if isinstance(error, InvalidSkill):
            key, heading, reason = "Invalid", INVALID, error.cause
        else:
            key, heading, reason = "Not exercised", DROPPED, error.reason
        if reason not in self._reasons.get(heading, ()):
            _log.warning("A proposal is dropped. %r", str(error))
        self.remember(reason, heading)
        return {key: reason}

    def feedback(self) -> dict[str, str]:
        return {heading: "\n".join(reasons) for heading, reasons in self._reasons.items()}

    def _admits(self, candidate: Any, proposal: Any = None) -> bool:
        """Say whether gepa may keep it. If a rejected candidate has a repair, that takes its place in `proposal`."""
        mutant = self.mutant(candidate)
        try:
            if self.finalists_only and not ((veto := self.constraint.evaluate(mutant).veto) and self._explains):
                self.remember(veto)
                return not veto
            if self._explains:
                answer = self.constraint.explain(mutant, repair=self._repairs and proposal is not None)
            else:
                answer = self.constraint.check(mutant)
        except DROPPING as error:
            self.drop(candidate, error)
            return False
        self.remember(answer.reason)
        if answer.repair and (repaired := self._as_candidate(answer.repair, candidate)):
            # gepa scores a selected proposal on the whole validation set, so the repair gets only what it earns.
            proposal.candidate = repaired
            return True
        return answer.accepted

    def _as_candidate(self, skill: Skill, like: Mapping[str, str]) -> dict[str, str] | None:
        """Return None if gepa has this candidate already, or if the components cannot express the skill."""
        texts = {file.path: file.content.decode(errors="replace") for file in skill.files}
        candidate = {name: texts.get(self._manifest if self.is_text else name, "") for name in like}
        is_same = bundle.digest(skill_of(self.mutant(candidate), self._root)) == bundle.digest(skill)
        return candidate if is_same and candidate not in self.state.program_candidates else None

    def select(self, proposals: list[Any], state: Any, criterion: Any) -> list[Any]:
        """Select among the proposals. If a chosen one is rejected, select again so that the next best can win."""
        while proposals:
            chosen = list(self.selection.select(proposals, state, criterion))
            rejected = [one.candidate for one in chosen if not self._admits(one.candidate, one)]
            if not rejected:
                return chosen
            if len(rest := [one for one in proposals if one.candidate not in rejected]) == len(proposals):
                break
            proposals = rest
        return []

    def on_iteration_start(self, event: Mapping[str, Any]) -> None:
        self.state = event["state"]

    def on_evaluation_start(self, _: Mapping[str, Any]) -> None:
        self.scored = None

    def on_evaluation_end(self, event: Mapping[str, Any]) -> None:
        try:
            if event["candidate_idx"] is None and len(event["parent_ids"]) > 1:
                self._screen_merge(event)
            elif event["candidate_idx"] is not None:
                self.before_reflection(event)
        except Exception as error:
            raise Escape from error

    def candidate_of(self, event: Mapping[str, Any]) -> Any:
        """Return the candidate whose scores the event holds, or None if unknown. gepa's event does not name it."""
        return self.scored

    def before_reflection(self, event: Mapping[str, Any]) -> None:
        """Do nothing. A subclass may add feedback here, after a parent is scored and before gepa reflects on it."""

    def _screen_merge(self, event: Mapping[str, Any]) -> None:
        """Check a merge that gepa would keep, which is one that scores at least as well as both parents.

        gepa decides from the event's own list of scores, so overwriting that list makes it discard the merge.
        """
        scores, examples = event["scores"], self.state.full_program_trace[-1]["subsample_ids"]
        parents = (self.state.prog_candidate_val_subscores[parent] for parent in event["parent_ids"])
        if sum(scores) < max(sum(parent[one] for one in examples) for parent in parents):
            return
        if (candidate := self.candidate_of(event)) is None or not self._admits(candidate):
            scores[:] = [-math.inf] * len(scores)


class AnythingGuard(Guard):
    """The guard for `optimize_anything`, which builds its own adapter. Candidates and feedback go through events."""

    def candidate_of(self, event: Mapping[str, Any]) -> Any:
        _score, candidate, _side_info = event["outputs"][0]
        return candidate

    def before_reflection(self, event: Mapping[str, Any]) -> None:
        if side_infos := event["trajectories"]:
            side_infos[-1] = {**side_infos[-1], **self.feedback()}
