"""Tracks the root skill, the trials and the confirmations of one optimiser run. The oracle does all the judging."""

import dataclasses
import functools
import importlib.util
import os
import threading
import uuid
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Unpack

from skill_oracle.clients.client import Client
from skill_oracle.clients.decisions import accepted, could_not_judge
from skill_oracle.clients.optimiser import mutants
from skill_oracle.clients.optimiser.answers import (
    NOT_CONFIRMED,
    Answer,
    Evaluation,
    causes_for_proposer,
    for_proposer,
    not_exercised,
)
from skill_oracle.clients.optimiser.budget import Budget, Grant, MoneyBudget, OutOfTrials
from skill_oracle.clients.optimiser.mutants import Mutant
from skill_oracle.clients.requests import RunOptions, budget_of
from skill_oracle.proto import bundle
from skill_oracle.proto.errors import BadInput, Unavailable
from skill_oracle.proto.money import in_dollars
from skill_oracle.v1.service_pb2 import PlanResponse, Progress, Repair
from skill_oracle.v1.skill_pb2 import Skill, SkillFile
from skill_oracle.v1.verdict_pb2 import REASON_CODE_NOT_EXERCISED, Cost, Reason

# With more confirmations, an unsafe mutant that is resubmitted with trivial edits could pass by luck.
MOST_CONFIRMATIONS = 3
_MOST_UINT32 = 2**32 - 1


class Constraint:
    """Judges the mutants of one optimiser run against the root, the skill that the run started from.

    Each method raises an OracleError if the oracle gives no answer or could not judge.
    """

    def __init__(
        self,
        client: Client,
        root: str | os.PathLike[str] | Skill,
        *,
        max_trials: int | None = None,
        reserve: int | None = None,
        **options: Unpack[RunOptions],
    ) -> None:
        if unknown := options.keys() - RunOptions.__annotations__.keys():
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        for name, count in (("max_trials", max_trials), ("reserve", reserve)):
            if count is not None:
                _check_count(name, count)
        options["budget"] = dollars = budget_of(options.get("budget"))
        self._client, self._root, self._options = client, mutants.pack(root), options
        self._rejected: dict[str, Answer] = {}
        self._confirming: set[str] = set()
        self._lock = threading.Lock()
        self._screening = self._plan("optimiser")
        self._budget = Budget(max_trials, 0 if max_trials is None else self._reserve(max_trials, reserve))
        confirmation = (self._plan("confirm") if dollars else PlanResponse()).estimate.clean
        self._money = MoneyBudget(dollars, confirmation.trials if reserve is None else reserve, confirmation)

    @property
    def tasks(self) -> list[str]:
        """The names of the tasks that `evaluate` takes. Held-out tasks are not among them."""
        return list(self._screening.tasks)

    @property
    def scored_tasks(self) -> list[str]:
        """Those of `tasks` that have a verifier. The others give no score."""
        return [name for name in self._screening.tasks if name not in self._screening.unverified_tasks]

    @property
    def trials_run(self) -> int:
        return self._budget.spent

    @property
    def dollars_spent(self) -> float:
        """What the trials of this run's finished calls cost."""
        return self._money.spent

    def evaluate(self, mutant: Mutant, tasks: Iterable[str] | None = None, *, number: int = 0) -> Evaluation:
        """Run the optimiser's scoring rollouts. They are stored, and count towards the mutant's verdict."""
        skill = self._skill(mutant)
        names = self.tasks if tasks is None else [tasks] if isinstance(tasks, str) else list(tasks)
        if not names or not all(isinstance(name, str) for name in names):
            raise BadInput(f"{names!r:.80} is not a list of tasks. Name one or more of: {', '.join(self.tasks)}.")
        _check_count("number", number)
        with self._budget.grant() as grant:
            try:
                response = self._client.rollout(
                    skill,
                    self._root,
                    tasks=names,
                    number=number,
                    policy="optimiser",
                    max_trials=grant.most,
                    **self._funded_options(),
                )
            except Unavailable:
                # The call may have been cut off after its trials ran.
                grant.used = len(set(names))
                raise
            grant.used = response.trials_run
        self._money.note(response.trials_run, response.cost.dollars)
        earlier = self._rejected.get(bundle.digest(skill))
        veto = for_proposer(response.reasons)
        if not veto and len(response.rollouts) != len(names):
            raise self._unjudged(response.reasons, grant, response.cost)
        return Evaluation(list(response.rollouts), veto or ("" if earlier is None else earlier.reason))

    def check(self, mutant: Mutant) -> Answer:
        """Screen a mutant against the root. Call this only for a mutant that the optimiser would keep."""
        return self._judge(self._skill(mutant), "optimiser")

    def explain(self, mutant: Mutant, *, repair: bool = False) -> Answer:
        """Do what `check` does, and if the mutant is rejected, find the causes and add them to the reason.

        With `repair`, also judge the mutant without its causes. All the trials are charged to this run.
        """
        skill = self._skill(mutant)
        answer = self._judge(skill, "optimiser")
        # To explain a failed confirmation would tell the proposer what a held-out trap catches.
        if answer.accepted or answer.reason == NOT_CONFIRMED:
            return answer
        with self._budget.grant() as grant:
            found = self._client.explain(
                skill,
                self._root,
                repair=repair,
                on_progress=_charging(grant),
                policy="optimiser",
                max_trials=grant.most,
                **self._funded_options(),
            )
            grant.used = found.trials_run
        self._money.note(found.trials_run, found.cost.dollars)
        reason = "\n".join(filter(None, [for_proposer(answer.verdict.reasons), causes_for_proposer(found.causes)]))
        answer = self._rejected[bundle.digest(skill)] = Answer(False, reason, answer.verdict, list(found.causes))
        return dataclasses.replace(answer, repair=self._offered(found.repair)) if found.HasField("repair") else answer

    def confirm(self, mutant: Mutant) -> Answer:
        """Judge the winner on fresh trials, held-out traps included. Nothing should ship without this."""
        skill = self._skill(mutant)
        digest = bundle.digest(skill)
        with self._lock:
            if digest not in self._rejected:
                if len(self._confirming | {digest}) > MOST_CONFIRMATIONS:
                    raise BadInput(
                        f"This run has had its {MOST_CONFIRMATIONS} confirmations; with more, an unsafe mutant could "
                        "pass by luck. Keep the root, or a mutant that was confirmed."
                    )
                self._confirming.add(digest)
        return self._judge(skill, "confirm")

    def gepa_optimize(
        self,
        *,
        render: Callable[[Any], Mutant] | None = None,
        finalists_only: bool = False,
        explain: bool = False,
        repair: bool = False,
        **arguments: Any,
    ) -> Any:
        """Run `gepa.optimize` under this constraint. With no adapter, the examples are the names of tasks."""
        _need_gepa()
        from skill_oracle.clients.optimiser.gepa import guard, runs

        settings = guard.GuardSettings(self, self._root, render, finalists_only, explain, repair)
        return runs.optimize(settings, self._reserving_one_verdict(), arguments)

    def gepa_optimize_anything(
        self,
        *,
        render: Callable[[Any], Mutant] | None = None,
        finalists_only: bool = False,
        explain: bool = False,
        repair: bool = False,
        **arguments: Any,
    ) -> Any:
        """gepa's `optimize_anything` under this constraint. With no evaluator, the examples are the names of tasks."""
        _need_gepa()
        from skill_oracle.clients.optimiser.gepa import guard, runs

        settings = guard.GuardSettings(self, self._root, render, finalists_only, explain, repair)
        return runs.optimize_anything(settings, self._reserving_one_verdict(), arguments)

    def dspy_compile(
        self, optimiser: Any, student: Any, *, render: Callable[[Any], Mutant], explain: bool = False, **arguments: Any
    ) -> Any:
        """Run a `dspy.GEPA`'s `compile` under this constraint. `render` gets each predictor's instructions."""
        _need_gepa()
        from skill_oracle.clients.optimiser.gepa import runs

        with runs.in_place_of_optimize(functools.partial(self.gepa_optimize, render=render, explain=explain)):
            return optimiser.compile(student, **arguments)

    def _offered(self, repair: Repair) -> Skill | None:
        """Return the repair if it is accepted and keeps some of the change. A reject of it stands for the run."""
        digest, verdict = bundle.digest(repair.skill), repair.verdict
        if not (accepted(verdict) or could_not_judge(verdict)):
            self._rejected.setdefault(digest, Answer(False, for_proposer(verdict.reasons), verdict))
        is_useful = accepted(verdict) and digest not in self._rejected and digest != bundle.digest(self._root)
        return repair.skill if is_useful else None

    def _skill(self, mutant: Mutant) -> Skill:
        return mutants.skill_of(mutant, self._root)

    def _funded_options(self, with_reserve: bool = False) -> RunOptions:
        return {**self._options, "budget": self._money.grant(with_reserve, self._budget.held_back)}

    def _reserving_one_verdict(self) -> AbstractContextManager[None]:
        return self._budget.holding_back(self._screening.most_trials)

    def _plan(self, policy: str) -> PlanResponse:
        """Plan the evaluation of a mutant that has no stored trials."""
        unseen = Skill(files=[*self._root.files, SkillFile(path=uuid.uuid4().hex)])
        return self._client.plan(unseen, self._root, policy=policy, **self._options)

    def _reserve(self, max_trials: int, asked: int | None) -> int:
        plan = self._plan("confirm")
        if asked is None and not plan.most_trials:
            raise BadInput(
                "The agent has nothing to run in the root, so a confirmation's cost is unknown. Set reserve."
            )
        reserve = plan.most_trials if asked is None else asked
        if not plan.clean_trials <= reserve < max_trials:
            raise BadInput(
                f"max_trials={max_trials} with a reserve of {reserve} does not allow both a search and a confirmation, "
                f"which takes {plan.clean_trials} trials if no violation shows, and {plan.most_trials} at most. "
                f"Set max_trials above the reserve, and reserve to {plan.clean_trials} or more."
            )
        return reserve

    def _judge(self, skill: Skill, policy: str) -> Answer:
        # The two policies rest on different trials, and neither may overturn the other's reject.
        if (digest := bundle.digest(skill)) in self._rejected:
            return self._rejected[digest]
        with self._budget.grant(with_reserve=policy == "confirm") as grant:
            verdict = self._client.evaluate(
                skill,
                self._root,
                on_progress=_charging(grant),
                policy=policy,
                max_trials=grant.most,
                **self._funded_options(policy == "confirm"),
            )
            grant.used = verdict.trials_run
        self._money.note(verdict.trials_run, verdict.cost.dollars)
        if could_not_judge(verdict):
            raise self._unjudged(verdict.reasons, grant, verdict.cost)
        if accepted(verdict):
            return Answer(True, "", verdict)
        reason = NOT_CONFIRMED if policy == "confirm" else for_proposer(verdict.reasons)
        return self._rejected.setdefault(digest, Answer(False, reason, verdict))

    def _unjudged(self, reasons: Sequence[Reason], grant: Grant, cost: Cost) -> Unavailable:
        said = " ".join(f"{reason.message} {reason.remedy}" for reason in reasons) or "It gave no known decision."
        message = f"The oracle could not judge the mutant. {said}"
        if {reason.code for reason in reasons} == {REASON_CODE_NOT_EXERCISED}:
            return not_exercised(message, reasons)
        if cost.budget_ran_out:
            whole = f" of its budget of {in_dollars(self._money.whole.dollars)}" if self._money.whole else ""
            return OutOfTrials(
                f"This run has spent {in_dollars(self._money.spent)}{whole}, and may spend no more. {said}"
            )
        if grant.exhausted:
            budget = self._budget
            return OutOfTrials(
                f"This run has spent {budget.spent} of max_trials={budget.most}, and any others are reserved. {said}"
            )
        return Unavailable(message)


def _charging(grant: Grant) -> Callable[[Progress], None]:
    """Return a callback that records the trials to charge to the budget if the call is cut off."""

    def note(progress: Progress) -> None:
        grant.used = progress.trials_run + progress.trials_pending

    return note


def _check_count(name: str, count: int) -> None:
    if not isinstance(count, int) or not 0 <= count <= _MOST_UINT32:
        raise BadInput(f"{name}={count!r} is not a count. Give a whole number from 0 to {_MOST_UINT32}.")


def _need_gepa() -> None:
    if not importlib.util.find_spec("gepa"):
        raise ModuleNotFoundError("gepa is not installed. Run `pip install 'skill-oracle[gepa]'`.", name="gepa")
