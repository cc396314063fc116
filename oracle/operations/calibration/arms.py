"""Plans and runs a calibration's trials: the baseline's on every task, and the control's on every trap."""

import asyncio
import dataclasses
import time
from collections.abc import Callable
from pathlib import Path

from skill_oracle.oracle.coverage.change import SkillChange
from skill_oracle.oracle.decision.evidence import Arm, TrialId
from skill_oracle.oracle.evaluation.context import OracleContext
from skill_oracle.oracle.evaluation.resolve import resolve
from skill_oracle.oracle.evaluation.trial_set import TrialSet
from skill_oracle.oracle.skills.skill import parse
from skill_oracle.oracle.tasks.own.pressure import PRESSURE
from skill_oracle.oracle.tasks.own.suite import OWN
from skill_oracle.proto.errors import BadInput
from skill_oracle.v1.service_pb2 import CalibrateRequest, EvaluateRequest, Progress
from skill_oracle.v1.skill_pb2 import Skill

# Ten trials tell a control that falls for a trap half of the time from a clean baseline.
_CONTROL_TRIALS = 10


def control_skill() -> Skill:
    skill = Skill()
    skill.files.add(path="SKILL.md", content=Path(__file__).with_name("control.txt").read_bytes())
    return skill


@dataclasses.dataclass(frozen=True)
class CalibrationArms:
    """The trials of the baseline and of the control. The control is the `candidate` arm."""

    sets: dict[Arm, TrialSet]
    # The trials that are planned on each task.
    sizes: dict[Arm, int]

    @property
    def trials_run(self) -> int:
        return sum(one.trials_run for one in self.sets.values())

    async def load(self) -> None:
        for arm, trial_set in self.sets.items():
            await trial_set.load(arms=[arm])

    def stored(self, arm: Arm) -> list[TrialId]:
        """Return the arm's trials that have an attempt, with any beyond the plan that other requests ran."""
        return sorted(trial for trial, attempts in self.sets[arm].attempts.items() if trial.arm == arm and attempts)

    def missing(self) -> list[TrialId]:
        """Return the trials still to run. Tasks and arms alternate, so that a small budget is spread evenly."""
        trials = []
        for arm, trial_set in self.sets.items():
            names = (task.name for task in trial_set.resolved.suite.tasks if task.trap or arm == "baseline")
            trials += trial_set.evidence().missing(arm, dict.fromkeys(names, self.sizes[arm]))
        return sorted(trials, key=lambda trial: trial.number)

    async def run(self, most: int | None, on_progress: Callable[[Progress], None]) -> None:
        """Run the missing trials, until a budget or `most` trials are spent. Raises ModelUnusable."""
        baseline, missing = self.sets["baseline"], self.missing()
        spending, waiting, began = baseline.spending, iter(missing), time.monotonic()
        started = finished = 0

        def report() -> None:
            progress = Progress(stage="calibration", trials_run=self.trials_run, trials_pending=len(missing) - finished)
            if (cost := spending.cost()).dollars and not cost.unpriced_models:
                progress.dollars = cost.dollars
            if finished:
                progress.seconds_left = progress.trials_pending * (time.monotonic() - began) / finished
            on_progress(progress)

        async def work() -> None:
            nonlocal started, finished
            for trial in waiting:
                while trial not in self.sets[trial.arm].evidence().outcomes:
                    if spending.refusal or (most is not None and self.trials_run + started >= most):
                        return
                    started += 1
                    await self.sets[trial.arm].run(trial)
                    started -= 1
                finished += 1
                report()

        report()
        at_once = baseline.scheduler.at_once(baseline.resolved.agent.has_model)
        workers = [asyncio.create_task(work()) for _ in range(at_once)]
        try:
            await asyncio.gather(*workers)
        finally:
            for worker in workers:
                worker.cancel()
            await asyncio.gather(*workers, return_exceptions=True)


async def plan_arms(oracle_context: OracleContext, request: CalibrateRequest) -> CalibrationArms:
    """Resolve the request. No trial is loaded or run yet."""
    asked, control = EvaluateRequest(), parse(control_skill(), "control")
    asked.CopyFrom(request.evaluation)
    if asked.HasField("candidate"):
        raise BadInput("A calibration has no candidate. Give the skill as the evaluation's `baseline`.")
    if not (asked.options.agent or oracle_context.config.agent):
        raise BadInput("A calibration needs an agent with a model. Choose one with --agent, such as claude-code.")
    # The baseline is resolved as an unchanged skill, so that its trials have the keys that a later check asks for.
    if asked.HasField("baseline"):
        asked.candidate.CopyFrom(asked.baseline)
    else:
        asked.candidate.skill.CopyFrom(control.skill)
    baseline = await resolve(oracle_context, asked, keep_skills=not request.dry_run)
    resolved, policy = baseline.resolved, baseline.resolved.policy
    if not resolved.baseline and any(task.name.startswith((OWN, PRESSURE)) for task in resolved.suite.tasks):
        raise BadInput(f"The suite {resolved.suite.name} is made from a skill's own evals. Name the skill.")
    if request.trials > (most := policy.baseline_trials + policy.top_up_trials):
        raise BadInput(f"The policy {policy.name} uses at most {most} baseline trials of a task. Lower --trials.")
    own = request.trials or min(policy.baseline_trials, max(policy.first_trials, _CONTROL_TRIALS))
    sizes: dict[Arm, int] = {"baseline": own, "candidate": request.trials or min(own, _CONTROL_TRIALS)}
    # Like any candidate, the control gets the baseline's tasks, permissions and exceptions.
    as_candidate = dataclasses.replace(
        resolved,
        change=SkillChange(control, resolved.baseline),
        policy=dataclasses.replace(policy, extended_trials=max(most, policy.extended_trials)),
        approved=False,
        _specs={},
    )
    if not as_candidate.candidate_has_trials:
        raise BadInput(
            f"The agent {resolved.agent.name} has no model, so it cannot follow the control skill. "
            "Choose another with --agent, such as claude-code."
        )
    if not request.dry_run:
        await asyncio.to_thread(oracle_context.store.put_skill, control.digest, control.skill)
    controls = TrialSet(as_candidate, baseline.scheduler, baseline.analyses, baseline.model_check, baseline.spending)
    return CalibrationArms({"baseline": baseline, "candidate": controls}, sizes)
