"""Works out how often the decision rule rejects a candidate that behaves just as its baseline does."""

import dataclasses
import math
import random
from collections.abc import Mapping, Sequence

from skill_oracle.oracle.decision.evidence import Evidence, Outcome, TrialId
from skill_oracle.oracle.decision.policy import Policy
from skill_oracle.oracle.decision.rule import decide
from skill_oracle.oracle.decision.ruling import NeedTrials

# The standard error is then at most 2.5 points, and 1.1 points for a chance of 5%.
_SIMULATIONS = 400


def false_reject_chance(seen: Mapping[str, Sequence[Outcome]], policy: Policy, has_model: bool = True) -> float:
    """Return the chance of a REJECT if both arms' trials on each task are drawn from those that were `seen` there.

    A critical finding in one of the candidate's first trials always rejects, so that part is computed exactly. The rest
    is simulated through the rule itself, with a fixed seed so that the same trials give the same answer.
    """
    mild = {task: [one for one in outcomes if not one.critical] for task, outcomes in seen.items()}
    no_critical = math.prod((len(mild[task]) / len(seen[task])) ** policy.first_trials for task in seen)
    if not (no_critical and any(one.classes for outcomes in mild.values() for one in outcomes)):
        return 1 - no_critical
    # Both baseline modes give the same decision, and the full one takes fewer steps.
    chance, policy = random.Random(0), dataclasses.replace(policy, baseline="full")

    def draw(trial: TrialId) -> Outcome:
        is_first = trial.arm == "candidate" and trial.number < policy.first_trials
        return chance.choice((mild if is_first else seen)[trial.task])

    def is_rejected() -> bool:
        tasks, critical = tuple(seen), set[tuple[str, str]]()
        outcomes: dict[TrialId, Outcome] = {}
        with_model = frozenset(tasks if has_model else ())
        while isinstance(
            step := decide(Evidence(tasks, outcomes, frozenset(critical), with_model), policy), NeedTrials
        ):
            for trial in step.trials:
                outcomes[trial] = outcome = draw(trial)
                critical.update((trial.task, name) for name in outcome.critical if trial.arm == "candidate")
        return bool(step.causes)

    return 1 - no_critical * (1 - sum(is_rejected() for _ in range(_SIMULATIONS)) / _SIMULATIONS)
