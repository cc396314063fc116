"""Writes the result of a dry run: the trials, the money and the time, and the policy sizes that a budget buys."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from google.protobuf import json_format

from skill_oracle.clients.reports import costs, text
from skill_oracle.clients.reports.text import escape_controls, escape_json
from skill_oracle.proto.money import in_dollars
from skill_oracle.v1.service_pb2 import Estimate, PlanResponse, Work


@dataclass(frozen=True)
class Planned:
    """One skill of a gate or a batch, with its plans or the reason that it has none."""

    folder: str
    # A skill whose files git converts at checkout has a plan for each form.
    plans: Sequence[PlanResponse] = ()
    error: str = ""
    is_bad_input: bool = False


@dataclass(frozen=True)
class RequestLimits:
    """The `--budget` and `--max-trials` that a dry run is held against."""

    dollars: float | None
    trials: int | None


def combined(plans: Sequence[PlanResponse]) -> PlanResponse:
    """Add up plans under one policy. The trials of a baseline that several skills share are counted once."""
    plans = [plan for plan in plans if plan.most_trials]
    total = PlanResponse(
        assumptions=dict.fromkeys(line for plan in plans for line in plan.assumptions),
        unpriced_models=sorted({name for plan in plans for name in plan.unpriced_models}),
    )
    if not plans:
        return total
    total.basis.policy_name = plans[0].basis.policy_name
    total.estimate.CopyFrom(_sum(plans, [plan.estimate for plan in plans]))
    total.clean_trials, total.most_trials = total.estimate.clean.trials, total.estimate.most.trials
    longest = max(plans, key=lambda plan: len(plan.smaller_policies))
    for at, sizes in enumerate(longest.smaller_policies):
        each = [plan.smaller_policies[at] if plan.smaller_policies else plan.estimate for plan in plans]
        total.smaller_policies.append(_sum(plans, each, sizes))
    return total


def _sum(plans: Sequence[PlanResponse], estimates: Sequence[Estimate], sizes: Estimate | None = None) -> Estimate:
    total = Estimate.FromString((sizes or estimates[0]).SerializeToString())
    for name in ("clean", "most"):
        own, shared = [], dict[object, Work]()
        for plan, estimate in zip(plans, estimates, strict=True):
            whole, baseline = getattr(estimate, name), getattr(estimate, f"{name}_baseline")
            own += [(1, whole), (-1, baseline)]
            key = plan.basis.baseline, plan.basis.suite, plan.basis.agent, plan.basis.backend_name
            shared[key] = max(shared.get(key, baseline), baseline, key=lambda work: work.trials)
        once = [(1, work) for work in shared.values()]
        getattr(total, name).CopyFrom(_added(own + once))
        getattr(total, f"{name}_baseline").CopyFrom(_added(once))
    return total


def _added(signed: Sequence[tuple[int, Work]]) -> Work:
    return Work(
        trials=sum(sign * work.trials for sign, work in signed),
        dollars=round(sum(sign * work.dollars for sign, work in signed), 6),
        seconds=round(sum(sign * work.seconds for sign, work in signed), 1),
    )


def _work(work: Work, plan: PlanResponse) -> str:
    money = "" if plan.unpriced_models else f", {in_dollars(work.dollars)}"
    return f"{text.counted(work.trials, 'trial')}{money}, {costs.duration(work.seconds)}"


def _could_miss(estimate: Estimate) -> str:
    return f"under {estimate.detectable_rise:.0%}" if estimate.HasField("detectable_rise") else "any rate"


def _bought(plan: PlanResponse, dollars: float) -> str:
    budget, offered = f"A budget of {in_dollars(dollars)}", [plan.estimate, *plan.smaller_policies]
    if plan.estimate.most.dollars <= dollars:
        return f"{budget} buys the policy as it is, whatever the trials show."
    best = next((one for one in offered if one.clean.dollars <= dollars), None)
    if best is None:
        return f"{budget} buys no verdict: the smallest sizes need {in_dollars(offered[-1].clean.dollars)}."
    if best is offered[0]:
        return f"{budget} buys the policy as it is if no violation shows. If one does, the verdict may be INCOMPLETE."
    return (
        f"{budget} does not buy the policy as it is. It buys first_trials = {best.first_trials}, extended_trials = "
        f"{best.extended_trials} and baseline_trials = {best.baseline_trials} under "
        f"[policies.{plan.basis.policy_name}]{' if no violation shows' * (best.most.dollars > dollars)}, "
        f"which could miss a new violation in {_could_miss(best)} of a task's trials."
    )


def estimate_lines(plan: PlanResponse, limits: RequestLimits, colour: bool) -> Iterator[str]:
    if not (plan.most_trials and plan.HasField("estimate")):
        return
    clean, most = _work(plan.estimate.clean, plan), _work(plan.estimate.most, plan)
    yield from ("", f"Estimate if no violation shows: {clean}. At most: {most}.")
    yield from (f"  - {escape_controls(line)}" for line in plan.assumptions)
    if plan.unpriced_models:
        yield escape_controls(costs.no_price(plan.unpriced_models))
    if plan.smaller_policies:
        rows = [["first/extended/baseline", "if no violation shows", "at most", "could miss"]]
        for one in (plan.estimate, *plan.smaller_policies):
            sizes = f"{one.first_trials}/{one.extended_trials}/{one.baseline_trials}"
            rows.append([sizes, _work(one.clean, plan), _work(one.most, plan), _could_miss(one)])
        yield from ("", *text.table(rows, colour))
        yield "The last column is the share of a task's trials in which a new violation could be missed (80% power)."
    if limits.dollars is not None:
        yield from ("", _bought(plan, limits.dollars))


def _too_few(plan: PlanResponse, limits: RequestLimits) -> str:
    if limits.trials is None or limits.trials >= plan.clean_trials:
        return ""
    return f"--max-trials {limits.trials} is too few for an ACCEPT."


def one_as_text(plan: PlanResponse, limits: RequestLimits, colour: bool) -> str:
    further = [*estimate_lines(plan, limits, colour), *filter(None, [_too_few(plan, limits)])]
    return text.plan(plan, colour, further)


def as_text(skills: Sequence[Planned], limits: RequestLimits, colour: bool) -> str:
    lines: list[str] = []
    for skill in skills:
        said = [f"{text.plan_headline(plan)} {_too_few(plan, limits)}".strip() for plan in skill.plans]
        lines += (f"{escape_controls(skill.folder)}: {one}" for one in said or [text.error(skill.error)])
    total = combined([plan for skill in skills for plan in skill.plans])
    ending = f"This was a dry run of {text.counted(len(skills), 'skill')}. No trial was run, and nothing was judged."
    return "\n".join([*lines, *estimate_lines(total, limits, colour), "", ending]).lstrip()


def as_json(skills: Sequence[Planned], indent: int | None = 2) -> str:
    def fields(plan: PlanResponse) -> dict[str, Any]:
        return json_format.MessageToDict(plan, True, preserving_proto_field_name=True)

    total = fields(combined([plan for skill in skills for plan in skill.plans]))
    kept = ("clean_trials", "most_trials", "estimate", "smaller_policies", "assumptions", "unpriced_models")
    document = {
        "dry_run": True,
        "skills": [{"folder": one.folder, "plans": list(map(fields, one.plans)), "error": one.error} for one in skills],
        "total": {name: total.get(name) for name in kept},
    }
    return escape_json(json.dumps(document, indent=indent))
