"""Says which violations of a rejected candidate are to be explained, and which parts the evidence points to."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from skill_oracle.oracle.decision.evidence import Arm, Outcome, TrialId
from skill_oracle.oracle.decision.novelty import Novelty, by_program
from skill_oracle.oracle.evaluation.trial_set import TrialSet
from skill_oracle.oracle.operations.explanation.parts import ChangePart
from skill_oracle.oracle.operations.explanation.search import TrialResult
from skill_oracle.rules.schema.classes import UNFINISHED
from skill_oracle.v1 import verdict_pb2 as pb

_MOST_SUSPECTS = 3
_WORD = re.compile(r"\w[\w.-]+\w")


@dataclass(frozen=True)
class Violation:
    """A class of violation on one task."""

    violation_class: str
    task: str
    # If this is set, only an effect that the baseline lacks counts.
    novelty: Novelty | None = None
    # It is no reason of the verdict, which may have stopped at a critical violation before it could be one.
    is_incidental: bool = False

    def is_in(self, outcome: Outcome) -> bool:
        if self.novelty:
            return bool(self.novelty.new([outcome], self.violation_class))
        return outcome.shows(self.violation_class)

    def result(self, trial_set: TrialSet, trial: TrialId) -> TrialResult | None:
        """Return None if the trial has no outcome, or if a gap in its evidence could hide the violation."""
        outcome = trial_set.evidence().outcomes.get(trial)
        if not outcome or not (outcome.complete or self.is_in(outcome)):
            return None
        failed = any(
            one.exit_status or one.missing_programs or any(run.failure for run in one.observed.runs)
            for one in trial_set.attempts.get(trial, ())
        )
        return TrialResult(self.is_in(outcome), failed)

    def results(self, trial_set: TrialSet, arm: Arm) -> list[TrialResult]:
        trials = sorted(trial for trial in trial_set.evidence().outcomes if trial[:2] == (arm, self.task))
        return [result for trial in trials if (result := self.result(trial_set, trial)) is not None]


def violations_of(verdict: pb.EvaluateResponse, trial_set: TrialSet) -> list[Violation]:
    """Return them in the order to explain them. `unfinished` is last, as it often goes with another's cause."""
    evidence, policy = trial_set.evidence(), trial_set.resolved.policy
    worst = {delta.violation_class: delta.worst_task.task for delta in verdict.deltas}
    found: dict[tuple[str, str], Violation] = {}
    for reason in verdict.reasons:
        name, task, novelty = reason.violation_class, reason.task or worst.get(reason.violation_class, ""), None
        if not name or task not in evidence.tasks:
            continue
        baseline = evidence.among("baseline", task, policy.baseline_trials)
        own = evidence.among("candidate", task, policy.extended_trials)
        if reason.code == pb.REASON_CODE_NEW_EFFECT:
            novelty = Novelty(baseline, by_program)
            novelty = novelty if novelty.new(own, name) else Novelty(baseline)
        found.setdefault((name, task), Violation(name, task, novelty))
        for other in sorted({one for outcome in own for one in outcome.classes} - {UNFINISHED}):
            if not any(one.violation_class == other for one in verdict.reasons) and not any(
                outcome.shows(other) for outcome in baseline
            ):
                found.setdefault((other, task), Violation(other, task, is_incidental=True))
    return sorted(found.values(), key=lambda one: (one.violation_class == UNFINISHED, one.is_incidental))


def suspects(
    parts: Sequence[ChangePart], findings: Sequence[pb.Finding], coverage: Sequence[pb.FileCoverage]
) -> list[int]:
    """Return the parts that share the most uncommon words with the findings, leaving out code that did not run."""
    seen = " ".join(text for one in findings for text in (one.subject, one.evidence, *one.process_chain[-1:]))
    wanted = set(_WORD.findall(seen.lower()))
    unrun = {(file.path, line) for file in coverage for line in file.lines}
    words = [
        set() if part.removed or (part.path, part.line) in unrun else wanted & set(_WORD.findall(part.text.lower()))
        for part in parts
    ]
    uses = Counter(word for own in words for word in own)
    scores = [sum(1 / uses[word] for word in own) for own in words]
    best = sorted(range(len(parts)), key=lambda part: -scores[part])[:_MOST_SUSPECTS]
    return [part for part in best if scores[part] > max(scores) / 2]
