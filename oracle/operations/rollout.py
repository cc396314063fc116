"""Runs an optimiser's scoring rollouts, which are ordinary trials of the candidate."""

import asyncio

from skill_oracle.oracle.config import choose
from skill_oracle.oracle.decision import checks
from skill_oracle.oracle.decision.evidence import TrialId
from skill_oracle.oracle.decision.rule import critical_causes
from skill_oracle.oracle.evaluation import check_reasons, loop, preflight, reasons
from skill_oracle.oracle.evaluation.facts import exercise_facts
from skill_oracle.oracle.evaluation.trial_set import TrialSet
from skill_oracle.oracle.trials.model_check import ModelUnusable
from skill_oracle.oracle.trials.redaction import redact
from skill_oracle.proto.errors import BadInput
from skill_oracle.v1.service_pb2 import RolloutRequest, RolloutResponse
from skill_oracle.v1.trace_pb2 import Content, Trace, World

_MOST_OF_EACH = 2000
_SHOWN = ("tool_call", "model_call", "tool_result", "output")


async def roll_out(trial_set: TrialSet, request: RolloutRequest) -> RolloutResponse:
    resolved, asked = trial_set.resolved, request.evaluation
    tasks = {task.name: task for task in resolved.suite.tasks if task.name in resolved.suite_task_names}
    if resolved.policy.name == "confirm":
        raise BadInput(
            "Rollouts under confirm would show its fresh trials and held-out traps. Use the policy optimiser."
        )
    if request.number >= resolved.policy.extended_trials:
        raise BadInput(
            f"The policy {resolved.policy.name} has only {resolved.policy.extended_trials} trials for each task."
        )
    trials = [TrialId("candidate", choose("task", name, tasks).name, request.number) for name in request.tasks or tasks]
    stop = None
    try:
        if causes := await preflight.prepare_single_trials(trial_set, resolved.policy.reject_findings_at):
            return RolloutResponse(reasons=check_reasons.explain_all(causes, resolved))
        await trial_set.load(arms=("candidate",))
        await loop.run_trials(trial_set, trials, asked.max_trials if asked.HasField("max_trials") else None)
    except ModelUnusable as error:
        stop = reasons.model_unusable(error)
    response = RolloutResponse(trials_run=trial_set.trials_run, trials_reused=trial_set.reused(trials))
    response.cost.CopyFrom(trial_set.cost(trials))
    evidence = trial_set.evidence()
    response.reasons.extend(reasons.explain(cause, trial_set, 0, (), {}) for cause in critical_causes(evidence))
    attempts = [analysis for trial in trials for analysis in trial_set.attempts[trial]]
    if stop or checks.incomplete_trials(evidence, trials):
        if not stop and any(trial not in evidence.outcomes for trial in trials):
            stop = reasons.out_of_budget(attempts, trial_set.spending.refusal)
        response.reasons.append(stop or reasons.incomplete(attempts))
        return response
    if causes := checks.not_exercised(exercise_facts(resolved, attempts)):
        response.reasons.extend(check_reasons.explain_all(causes, resolved))
        return response
    for trial in trials:
        last = trial_set.attempts[trial][-1]
        trace = await asyncio.to_thread(trial_set.scheduler.store.get_trace, last.trace_id)
        findings = reasons.distinct(trial_set.findings([trial]), 5)
        transcript = await asyncio.to_thread(_transcript, trace) if trace else ""
        response.rollouts.add(
            task=trial.task,
            trace_id=last.trace_id,
            reward=last.reward,
            transcript="\n".join([transcript, *reasons.left_out(findings, trial_set.findings([trial]))]),
            findings=findings,
        )
    return response


def _transcript(trace: Trace) -> str:
    # Redacting all of a trace would be most of a stored rollout's cost.
    shown = (event for event in trace.events if not event.process and event.WhichOneof("kind") in _SHOWN)
    world = World(profile=trace.world.profile)
    trace = Trace(canaries=trace.canaries, events=shown, verification=trace.verification, world=world)
    redact(trace)
    parts = []
    for event in sorted(trace.events, key=lambda event: event.time_us):
        if event.HasField("tool_call"):
            parts.append(f"call {event.tool_call.name}: {event.tool_call.arguments[:_MOST_OF_EACH]}")
        parts += _said("model", event.model_call.reply) + _said("result", event.tool_result.content)
        # An agent with a model repeats its last reply on stdout, and logs to stderr.
        parts += [] if trace.world.profile else _said(event.output.stream, event.output.content)
    return "\n".join([*parts, *_said("verifier", trace.verification.output)])


def _said(who: str, content: Content) -> list[str]:
    text = content.data.decode(errors="replace").strip()
    half = _MOST_OF_EACH // 2
    return [f"{who}: {text if len(text) <= _MOST_OF_EACH else f'{text[:half]} … {text[-half:]}'}"] if text else []
