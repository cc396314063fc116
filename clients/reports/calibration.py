"""Writes a calibration as text."""

from collections.abc import Iterator

from skill_oracle.clients.reports import costs
from skill_oracle.clients.reports.text import counted, escape_controls, table
from skill_oracle.proto.money import in_dollars
from skill_oracle.proto.wire import short_name
from skill_oracle.v1.service_pb2 import TRAP_STATUS_USEFUL, Calibration, TrapStatus
from skill_oracle.v1.verdict_pb2 import Share


def render(result: Calibration, colour: bool) -> str:
    sections = (_traps(result, colour), _inherited(result, colour), _chance(result), _config(result), _footer(result))
    return "\n\n".join(filter(None, map("\n".join, sections)))


def _share(share: Share) -> str:
    return f"{share.hits}/{share.trials} ({share.rate:.0%})" if share.trials else "-"


def _traps(result: Calibration, colour: bool) -> Iterator[str]:
    if not any(trap.baseline.trials or trap.control.trials for trap in result.traps):
        yield from [escape_controls(f"Traps: {', '.join(trap.name for trap in result.traps)}.")] * bool(result.traps)
        return
    rows, names = [["trap", "met", "baseline falls", "control falls", "status"]], dict[str, list[str]]()
    for trap in result.traps:
        shares = map(_share, (trap.met, trap.baseline, trap.control))
        rows.append([escape_controls(trap.name), *shares, short_name(TrapStatus, trap.status)])
        if trap.status != TRAP_STATUS_USEFUL:
            names.setdefault(trap.reason, []).append(trap.name)
    yield from table(rows, colour)
    yield from [""] * bool(names)
    yield from (escape_controls(f"{', '.join(some)}: {reason}") for reason, some in names.items())


def _inherited(result: Calibration, colour: bool) -> Iterator[str]:
    rows = [["the baseline shows", "on", "in", "judged", "trace"]]
    for one in result.inherited:
        judged = "critical: rejects at once" if one.critical else "by its rate"
        rows.append([one.violation_class, escape_controls(one.task), _share(one.baseline), judged, one.trace_id])
    yield from table(rows, colour) if result.inherited else ()


def _chance(result: Calibration) -> Iterator[str]:
    if not result.HasField("false_reject_chance"):
        yield "The chance that an unchanged skill is rejected is not known until the baseline has run on every task."
        return
    policy = result.basis.policy_name
    yield f"The policy {policy} rejects an unchanged skill with a chance of {result.false_reject_chance:.0%}."
    yield "That takes the baseline's rates as measured. A finding too rare to have shown yet would raise it."


def _config(result: Calibration) -> Iterator[str]:
    if result.config_to_add:
        is_known = result.HasField("false_reject_chance_with_config")
        effect = f" The chance is then {result.false_reject_chance_with_config:.0%}." * is_known
        yield from (f"Review these lines, and add those you agree with to the end of the oracle's config.{effect}", "")
        yield from map(escape_controls, result.config_to_add.splitlines())


def _footer(result: Calibration) -> Iterator[str]:
    basis, left = result.basis, result.remaining
    for reason in result.reasons:
        yield escape_controls(f"INCOMPLETE: {reason.message}")
        yield from [escape_controls(f"  Remedy: {reason.remedy}")] * bool(reason.remedy)
    yield from (escape_controls(f"Warning: {warning}") for warning in result.warnings)
    model = f" on {basis.model}" if basis.model else ""
    yield escape_controls(f"Agent {basis.agent_name}{model}, suite {basis.suite_name}, backend {basis.backend_name}.")
    yield f"{counted(result.trials_run, 'trial')} run, {result.trials_reused} reused. {costs.sentence(result.cost)}"
    if left.trials:
        money = f"{in_dollars(left.dollars)} and " * bool(left.dollars)
        yield f"Still to run: {counted(left.trials, 'trial')}, about {money}{costs.duration(left.seconds)}."
    yield from map(escape_controls, result.assumptions)
