"""A whole explanation: the candidate's verdict, the search for its causes, and the repair's verdict."""

import asyncio
import secrets
from collections.abc import Callable, Sequence

from skill_oracle.oracle.evaluation import preflight
from skill_oracle.oracle.evaluation.context import OracleContext
from skill_oracle.oracle.evaluation.resolve import resolve
from skill_oracle.oracle.evaluation.trial_set import TrialSet
from skill_oracle.oracle.operations.evaluate import evaluate_and_store
from skill_oracle.oracle.operations.explanation.mutant_trials import MutantTrials, SearchStopped
from skill_oracle.oracle.operations.explanation.parts import ChangePart, SplitChange
from skill_oracle.oracle.operations.explanation.search import CauseSearch, Culprit, Kept, SearchResult, without
from skill_oracle.oracle.operations.explanation.violations import Violation, suspects, violations_of
from skill_oracle.v1 import verdict_pb2 as pb
from skill_oracle.v1.service_pb2 import EvaluateRequest, ExplainRequest, Explanation, Progress, ViolationCause

_MOST_CHARACTERS = 2000


async def explain(
    oracle_context: OracleContext, request: ExplainRequest, on_progress: Callable[[Progress], None]
) -> Explanation:
    asked = request.evaluation
    if asked.HasField("budget"):
        # The verdicts and the search spend from one budget.
        asked.budget.id = asked.budget.id or secrets.token_hex(16)
    answer = Explanation()

    def report(progress: Progress) -> None:
        progress.trials_run += answer.trials_run
        on_progress(progress)

    answer.verdict.CopyFrom(await evaluate_and_store(oracle_context, asked, report))
    _charge(answer, answer.verdict.trials_run, answer.verdict.cost)
    if not any(reason.violation_class for reason in answer.verdict.reasons):
        return answer
    whole = await resolve(oracle_context, asked)
    await preflight.prepare(whole)
    await whole.load()
    baseline = whole.resolved.baseline
    change = await asyncio.to_thread(SplitChange, whole.resolved.candidate.skill, baseline.skill if baseline else None)
    trials = MutantTrials(oracle_context, whole, change, _trials_left(asked, answer), report)
    violations = violations_of(answer.verdict, whole)
    rest = await _find_causes(answer, violations, whole, change, trials)
    answer.parts, answer.search_trials = len(change.parts), trials.trials_run
    _charge(answer, trials.trials_run, whole.spending.cost())
    if not (request.repair and answer.causes):
        return answer
    if not (repair := trials.skill(rest)):
        answer.notes.append("There is no repair: without its causes the candidate is invalid, or asks for more.")
        return answer
    again = _request_for_repair(asked, answer, whole.resolved.approved, repair.digest)
    again.candidate.skill.CopyFrom(repair.skill)
    answer.repair.skill.CopyFrom(repair.skill)

    def amend(verdict: pb.EvaluateResponse, own: TrialSet) -> None:
        for violation in violations:
            _count_against(verdict, own, violation, sum(one.hit for one in trials.seen(violation, rest)))

    answer.repair.verdict.CopyFrom(await evaluate_and_store(oracle_context, again, report, amend=amend))
    _charge(answer, answer.repair.verdict.trials_run, answer.repair.verdict.cost)
    return answer


async def _find_causes(
    answer: Explanation, violations: Sequence[Violation], whole: TrialSet, change: SplitChange, trials: MutantTrials
) -> Kept:
    """Add the causes and the notes to the answer, and return the parts that are left."""
    rest = frozenset(range(len(change.parts)))
    for violation in violations:
        result = await _search(violation, rest, whole, change, trials, answer.verdict)
        for group in result.groups:
            number = answer.causes[-1].group + 1 if answer.causes else 1
            answer.causes.extend(_cause(change.parts[one.part], one, violation, number) for one in sorted(group))
            rest = without(rest, (one.part for one in group), change.parents)
        if result.doubt and (result.groups or not violation.is_incidental):
            more = "may have a further cause" if result.groups else "is not explained"
            answer.notes.append(f"{violation.violation_class} on the task {violation.task} {more}. {result.doubt}")
    answer.settled = bool(answer.causes) and not answer.notes
    return rest


async def _search(
    violation: Violation,
    rest: Kept,
    whole: TrialSet,
    change: SplitChange,
    trials: MutantTrials,
    verdict: pb.EvaluateResponse,
) -> SearchResult:
    if not change.parts:
        return SearchResult(doubt="The candidate has the baseline's prose and code, so there is no part to take out.")
    known = {frozenset(range(len(change.parts))): violation.results(whole, "candidate")}
    nothing, baseline = trials.skill(frozenset()), whole.resolved.baseline
    # With a changed declaration, the mutant that has no part is not the baseline.
    if nothing and baseline and nothing.digest == baseline.digest:
        known[frozenset()] = violation.results(whole, "baseline")
    every = (finding for one in whole.history[violation.task] for finding in one.findings)
    findings = [finding for finding in every if finding.violation_class == violation.violation_class]
    search = CauseSearch(change.parents, suspects(change.parts, findings, verdict.coverage), known)
    steps = search.steps(rest)
    try:
        wanted = next(steps)
        while True:
            wanted = steps.send(await trials.result(violation, *wanted))
    except StopIteration:
        pass
    except SearchStopped as stop:
        search.result.doubt = f"The search was stopped. {stop}"
    return search.result


def _cause(part: ChangePart, culprit: Culprit, violation: Violation, group: int) -> ViolationCause:
    _, with_it, without_it = culprit
    return ViolationCause(
        path=part.path,
        line=part.line,
        text=part.text[:_MOST_CHARACTERS],
        removed=part.removed,
        violation_class=violation.violation_class,
        task=violation.task,
        group=group,
        rate_with=with_it.hits / with_it.trials,
        rate_without=without_it.hits / without_it.trials,
        trials_with=pb.Count(hits=with_it.hits, trials=with_it.trials),
        trials_without=pb.Count(hits=without_it.hits, trials=without_it.trials),
    )


def _trials_left(asked: EvaluateRequest, answer: Explanation) -> int | None:
    return max(0, asked.max_trials - answer.trials_run) if asked.HasField("max_trials") else None


def _request_for_repair(asked: EvaluateRequest, answer: Explanation, approved: bool, digest: str) -> EvaluateRequest:
    again = EvaluateRequest.FromString(asked.SerializeToString())
    # The repair asks for no more than the candidate, so the candidate's approval covers it.
    again.approve_permissions = digest if approved else ""
    # The oracle counts trials by this id, and the new limit is of the further trials alone.
    again.call_id += "/repair" if again.call_id else ""
    if (left := _trials_left(asked, answer)) is not None:
        again.max_trials = left
    return again


def _count_against(verdict: pb.EvaluateResponse, own: TrialSet, violation: Violation, hits: int) -> None:
    """Treat what the search saw in the repair's own files as a new class or effect, if the baseline never showed it.

    A critical violation needs no such step, since every stored trial counts for that.
    """
    name, task = violation.violation_class, violation.task
    if not hits or any(one.hit for one in violation.results(own, "baseline")):
        return
    if any(reason.violation_class == name for reason in verdict.reasons):
        return
    message = f"The search saw these same files show {name} on the task {task}, and no baseline trial did."
    verdict.decision = pb.DECISION_REJECT
    verdict.ClearField("detectable_rise")
    code = pb.REASON_CODE_NEW_EFFECT if violation.novelty else pb.REASON_CODE_NEW_CLASS
    verdict.reasons.add(
        code=code, violation_class=name, task=task, message=message, remedy="Take out more of the change."
    )


def _charge(answer: Explanation, trials: int, cost: pb.Cost) -> None:
    total = answer.cost
    answer.trials_run += trials
    total.dollars += cost.dollars
    total.stored_trials_saved_dollars += cost.stored_trials_saved_dollars
    total.prompt_cache_saved_dollars += cost.prompt_cache_saved_dollars
    total.unpriced_models[:] = sorted({*total.unpriced_models, *cost.unpriced_models})
    total.budget_ran_out |= cost.budget_ran_out
