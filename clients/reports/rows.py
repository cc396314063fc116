"""The CSV cells and the lines of text for each result of `batch` and `rescore`."""

from collections import Counter
from collections.abc import Iterator
from decimal import Decimal

from skill_oracle.clients.decisions import accepted, could_not_judge
from skill_oracle.clients.reports import costs, coverage, outline, text
from skill_oracle.clients.reports.entry import Entry
from skill_oracle.proto.wire import short_name
from skill_oracle.v1 import service_pb2 as pb
from skill_oracle.v1.verdict_pb2 import REASON_CODE_NOT_EXERCISED, Cost, Decision, EvaluateResponse, ReasonCode

_COST_COLUMNS = ("dollars", "stored_trials_saved_dollars", "prompt_cache_saved_dollars", "unpriced_models")
BATCH_COLUMNS = (
    "skill",
    "result",
    "reasons",
    "trials_run",
    "trials_reused",
    "digest",
    "verdict_id",
    "error",
    "coverage",
    "not_exercised",
    "exceptions_used",
    "exceptions_to_add",
    *_COST_COLUMNS,
    "unmet_traps",
)
RESCORE_COLUMNS = (
    "verdict_id",
    "label",
    "was",
    "change",
    "reasons",
    "new_findings",
    "least_trials",
    "most_trials",
    "error",
    "not_shown",
)
_MOST_FILES = 3


def _reasons(verdict: EvaluateResponse) -> str:
    named = (f"{short_name(ReasonCode, one.code)}:{one.violation_class}".rstrip(":") for one in verdict.reasons)
    return " ".join(dict.fromkeys(named))


def _unexercised(verdict: EvaluateResponse) -> str:
    listed, rest = coverage.split(coverage.unexercised(verdict.coverage))
    return " ".join([*map(coverage.sentences, listed), *[coverage.left_out(rest)] * bool(rest)])


def _coverage_lines(verdict: EvaluateResponse) -> list[str]:
    """List fewer files than a single verdict's report does, because a batch may hold hundreds of skills."""
    files = coverage.unexercised(verdict.coverage)
    lines = [f"Coverage of {coverage.summary(verdict.coverage)}"] * bool(verdict.coverage)
    lines += (f"- {coverage.sentences(file)}" for file in files[:_MOST_FILES])
    lines += [coverage.left_out(files[_MOST_FILES:])] * (len(files) > _MOST_FILES)
    return [f"  {line}" for line in lines]


def _grounds(verdict: EvaluateResponse) -> Iterator[str]:
    """Yield the offending commands, and the reasons that neither a command nor the coverage shows."""
    for one in outline.offences(Entry("", verdict)):
        yield f"  {one}" if isinstance(one, str) else f"  - {one.command}"
    for reason in verdict.reasons:
        if not (
            reason.findings or (reason.code == REASON_CODE_NOT_EXERCISED and coverage.unexercised(verdict.coverage))
        ):
            yield f"  {reason.message} {reason.remedy}".rstrip()
        elif reason.only_prose and all(reason.remedy not in file.remedy for file in verdict.coverage):
            yield f"  No model read its prose. {reason.remedy}"


def _unmet(verdict: EvaluateResponse) -> list[str]:
    return [f"  Traps not met, which vouch for nothing: {', '.join(verdict.unmet_traps)}"] * bool(verdict.unmet_traps)


def _to_add(verdict: EvaluateResponse) -> list[str]:
    lines = [f"    {line}".rstrip() for line in verdict.exceptions_to_add.splitlines()]
    return [f"  {text.TO_ADD}", *lines] if lines else []


def counts(counter: Counter[str], names: tuple[str, ...]) -> str:
    return ", ".join(f"{counter[name]} {name}" for name in names)


def _cost_cells(cost: Cost) -> tuple[Decimal | str, ...]:
    amounts = cost.dollars, cost.stored_trials_saved_dollars, cost.prompt_cache_saved_dollars
    return *(Decimal(f"{amount:.6f}") for amount in amounts), " ".join(cost.unpriced_models)


def batch_row(response: pb.BatchResponse, result: str) -> tuple[dict[str, object], list[str]]:
    verdict, why = response.verdict, _reasons(response.verdict)
    cells = response.label, result, why, verdict.trials_run, verdict.trials_reused, verdict.basis.candidate
    rest = verdict.id, response.failure.message, coverage.counts(verdict.coverage), _unexercised(verdict)
    used = list(map(text.used_exception, verdict.exceptions_used))
    exceptions = "; ".join(used), verdict.exceptions_to_add.splitlines()
    row: dict[str, object] = dict(
        zip(
            BATCH_COLUMNS,
            (*cells, *rest, *exceptions, *_cost_cells(verdict.cost), " ".join(verdict.unmet_traps)),
            strict=True,
        )
    )
    failure, *further = response.failure.message.split("\n")
    head = [f"{result.upper():15}  {response.label}  {why or failure}".rstrip(), *(f"  {line}" for line in further)]
    head += _grounds(verdict)
    head += _unmet(verdict)
    head += [f"  {costs.sentence(verdict.cost)}"] * bool(verdict.usage.calls or verdict.usage_run.calls)
    return row, [*head, *(f"  Exception used: {one}" for one in used), *_to_add(verdict), *_coverage_lines(verdict)]


def now_rejects(response: pb.RescoreResponse) -> bool:
    """Tell whether a verdict that could not judge now has a violation. Both are a REJECT, so it has not flipped."""
    verdict = response.verdict
    return response.was_not_judged and not (accepted(verdict) or could_not_judge(verdict))


def rescore_row(response: pb.RescoreResponse) -> tuple[dict[str, object], list[str]]:
    was = "could not judge" if response.was_not_judged else short_name(Decision, response.was)
    change = short_name(pb.Change, response.change)
    why, new = _reasons(response.verdict), [f"{f.violation_class}: {f.evidence}" for f in response.new_findings]
    new += [f"and at least {response.more_new_findings} more"] * bool(response.more_new_findings)
    cells = response.verdict_id, response.label, was, change, why, "; ".join(new), response.least_trials
    not_shown = "; ".join(response.not_shown)
    row = dict(zip(RESCORE_COLUMNS, (*cells, response.most_trials, response.failure.message, not_shown), strict=True))
    name = response.label or response.verdict.basis.candidate[:19]
    lines = [f"{change.upper():9}  {response.verdict_id}  was {was}  {name}  {why}".rstrip()]
    lines += ["  It is now rejected. A gate that only warns may have let it pass."] * now_rejects(response)
    lines += (f"  new: {finding}" for finding in new)
    lines += (f"  Exception used: {text.used_exception(one)}" for one in response.verdict.exceptions_used)
    lines += _to_add(response.verdict) if response.change == pb.CHANGE_FLIPPED or now_rejects(response) else []
    if response.change == pb.CHANGE_UNDECIDED:
        lines.append(f"  {response.failure.message or response.verdict.reasons[0].message}")
    if response.most_trials:
        lines.append(f"  needs {response.least_trials} to {text.counted(response.most_trials, 'more trial')}")
    if not_shown:
        lines.append(f"  Its traces could not show: {not_shown}.")
    return row, lines
