"""Estimates the money and the time that trials will take, from stored trials or else from a typical one."""

import contextlib
import dataclasses
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from skill_oracle.cache.store import Corrupt
from skill_oracle.oracle.decision.estimates import detectable_rise
from skill_oracle.oracle.decision.evidence import TrialId
from skill_oracle.oracle.decision.policy import Policy, alpha
from skill_oracle.oracle.evaluation.stored_trials import IMPORTED
from skill_oracle.oracle.evaluation.trial_set import TrialSet
from skill_oracle.oracle.trials.executors import LocalExecutor
from skill_oracle.oracle.trials.ledger import TYPICAL_TRIAL
from skill_oracle.proto.money import in_dollars
from skill_oracle.v1.service_pb2 import Estimate, Work
from skill_oracle.v1.trace_pb2 import ModelCall

# The first, extended and baseline trials of the sizes that are offered besides a policy's own.
_SIZES = ((20, 40, 40), (10, 20, 20), (5, 20, 20), (5, 10, 10), (3, 6, 6), (1, 5, 5))
# A typical trial with a model waits 5 s for each of five calls, and needs a processor for the rest.
_WAITING_SECONDS, _PROCESSOR_SECONDS = 25, 4
_SECONDS_WITHOUT_MODEL = 1
_MOST_OTHER_TRACES = 16


class _Sample(NamedTuple):
    calls: Sequence[ModelCall]
    seconds: float


def smaller_than(policy: Policy) -> Iterator[Policy]:
    own = policy.first_trials, policy.extended_trials, policy.baseline_trials
    for sizes in _SIZES:
        if sizes != own and all(size <= most for size, most in zip(sizes, own, strict=True)):
            yield dataclasses.replace(policy, first_trials=sizes[0], extended_trials=sizes[1], baseline_trials=sizes[2])


class Estimator:
    """Takes a trial to be like the nearest stored ones: those of its arm and task, of its task, or of its agent."""

    def __init__(self, trial_set: TrialSet) -> None:
        self._resolved, self._spending, self._scheduler = trial_set.resolved, trial_set.spending, trial_set.scheduler
        self._with_model = trial_set.evidence().tasks_with_model
        self._own: defaultdict[tuple[str, str], list[_Sample]] = defaultdict(list)
        for trial, attempts in trial_set.attempts.items():
            whole = (one for one in attempts if not one.gaps and one.key.backend != IMPORTED)
            self._own[trial[:2]] += (_Sample(one.calls, one.seconds) for one in whole)
        tasks = self._resolved.suite_task_names
        self._of_agent = [one for (_, task), samples in self._own.items() if task in tasks for one in samples]
        self._are_of_other_skills = not self._of_agent and self._resolved.agent.has_model
        if self._are_of_other_skills:
            self._of_agent = list(self._recent())
        self._known: dict[tuple[str, str], tuple[float, float]] = {}

    def estimate(self, policy: Policy, clean: Sequence[TrialId], most: Sequence[TrialId]) -> Estimate:
        return Estimate(
            first_trials=policy.first_trials,
            extended_trials=policy.extended_trials,
            baseline_trials=policy.baseline_trials,
            detectable_rise=detectable_rise(policy, alpha(0), 0),
            clean=self._work(clean),
            most=self._work(most),
            clean_baseline=self._work([trial for trial in clean if trial.arm == "baseline"]),
            most_baseline=self._work([trial for trial in most if trial.arm == "baseline"]),
        )

    def unpriced_models(self) -> list[str]:
        return self._spending.unpriced(call.model for one in self._samples() for call in one.calls)

    def assumptions(self) -> Iterator[str]:
        samples, agent = self._samples(), self._resolved.agent
        dollars, seconds = self._mean(samples)
        is_priced = agent.has_model and not self.unpriced_models()
        each = f"{in_dollars(dollars)} and " * is_priced + f"{seconds:.{1 if seconds < 10 else 0}f} s"
        if self._of_agent:
            stored = f"{len(samples)} stored trial{'s' * (len(samples) > 1)}"
            yield f"A trial takes {each}, the mean of {stored}{' with other skills' * self._are_of_other_skills}."
        elif agent.has_model:
            price = self._spending.prices.get(samples[0].calls[0].model)
            uncached = in_dollars(price.without_cache(TYPICAL_TRIAL)) if price else ""
            yield (
                f"No trial of this agent is stored, so a trial is assumed to take {each}: five calls of 5 s, with "
                f"{TYPICAL_TRIAL.input_tokens:,} tokens in and {TYPICAL_TRIAL.output_tokens:,} out, as Claude Code "
                "needs for a built-in trap."
                + f" That relies on the provider's prompt cache; without it, a trial costs {uncached}."
                * is_priced
            )
        else:
            yield f"No trial of this skill is stored, so a trial is assumed to take {each}."
        if not agent.has_model:
            yield f"The agent {agent.name} calls no model, so its trials cost no money."
        for model in self._spending.models if is_priced else ():
            if price := self._spending.prices.get(model):
                source = "the config" if self._spending.prices.is_configured(model) else "the table of genai-prices"
                rates = f"{in_dollars(price.tiers[0].input)} in and {in_dollars(price.tiers[0].output)} out"
                yield f"A million tokens of {model} cost {rates}, says {source}."
        at_once = self._scheduler.at_once(bool(self._with_model))
        yield f"Up to {at_once} trials run at once. Retries and the first set-up are left out."

    def _recent(self) -> Iterator[_Sample]:
        store = self._scheduler.store
        for trace_id in store.recent_trace_ids(self._resolved.agent.digest, _MOST_OTHER_TRACES):
            with contextlib.suppress(Corrupt):
                if (trace := store.get_trace(trace_id)) and not trace.gaps:
                    calls = [event.model_call for event in trace.events if event.HasField("model_call")]
                    yield _Sample(calls, trace.duration_us / 1e6)

    def _samples(self) -> list[_Sample]:
        if self._of_agent or not self._resolved.agent.has_model:
            return self._of_agent or [_Sample((), _SECONDS_WITHOUT_MODEL)]
        call = ModelCall(model=next(iter(self._spending.models), ""))
        call.MergeFrom(TYPICAL_TRIAL)
        return [_Sample([call], _WAITING_SECONDS + _PROCESSOR_SECONDS)]

    def _mean(self, samples: Sequence[_Sample]) -> tuple[float, float]:
        return fmean(self._spending.dollars(one.calls) for one in samples), fmean(one.seconds for one in samples)

    def _one(self, arm: str, task: str) -> tuple[float, float]:
        """Return the dollars and the seconds of one trial."""
        if (arm, task) not in self._known:
            near = self._own[arm, task] or self._own["candidate", task] or self._own["baseline", task]
            is_agents = task in self._resolved.suite_task_names
            self._known[arm, task] = self._mean(
                near or (self._samples() if is_agents else [_Sample((), _SECONDS_WITHOUT_MODEL)])
            )
        return self._known[arm, task]

    def _work(self, trials: Sequence[TrialId]) -> Work:
        each = [self._one(trial.arm, trial.task) for trial in trials]
        jobs, cores = self._scheduler.at_once(bool(self._with_model)), self._scheduler.jobs
        # This machine's processors limit the rate, however many trials wait at once. The workers' are not known.
        cores = min(cores, os.cpu_count() or 1) if isinstance(self._scheduler.executor, LocalExecutor) else jobs
        seconds = sum(
            max(one / jobs, (min(one, _PROCESSOR_SECONDS) if trial.task in self._with_model else one) / cores)
            for trial, (_, one) in zip(trials, each, strict=True)
        )
        longest = max((one for _, one in each), default=0)
        dollars = sum(one for one, _ in each)
        return Work(trials=len(trials), dollars=round(dollars, 6), seconds=round(max(seconds, longest), 1))
