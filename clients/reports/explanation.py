"""Writes the causes of a reject, and its repair, as plain text."""

import itertools
from collections.abc import Iterator, Sequence

from skill_oracle.clients.decisions import accepted
from skill_oracle.clients.reports import costs, text
from skill_oracle.clients.reports.text import counted, escape_controls
from skill_oracle.v1.service_pb2 import Explanation, ViolationCause


def place(cause: ViolationCause) -> str:
    if cause.removed:
        return f"the removal of {cause.path}" + f":{cause.line} of the baseline" * bool(cause.line)
    return f"{cause.path}:{cause.line}" if cause.line else f"the file {cause.path}"


def _group(causes: Sequence[ViolationCause]) -> Iterator[str]:
    together = f", {len(causes)} parts that are unsafe only together" * (len(causes) > 1)
    yield ""
    yield f"Cause of {causes[0].violation_class} on the task {escape_controls(causes[0].task)}{together}:"
    for cause in causes:
        present, absent = cause.trials_with, cause.trials_without
        yield f"  {escape_controls(place(cause))}"
        yield from (f"    | {escape_controls(line)}" for line in cause.text.splitlines())
        yield (
            f"    Seen in {present.hits} of {counted(present.trials, 'trial')} with it, "
            f"and in {absent.hits} of {absent.trials} without it."
        )


def as_text(explanation: Explanation, folder: str | None, colour: bool) -> str:
    """`folder` is where the repair was written, if it was."""
    lines = [text.verdict(explanation.verdict, colour)]
    if not any(reason.violation_class for reason in explanation.verdict.reasons):
        why = "The candidate is accepted" if accepted(explanation.verdict) else "The verdict names no violation"
        return f"{lines[0]}\n\n{why}, so there is nothing to explain."
    for _, group in itertools.groupby(explanation.causes, key=lambda cause: cause.group):
        lines += _group(list(group))
    lines += ["", *(f"Not settled: {escape_controls(note)}" for note in explanation.notes)]
    searched = f"The change has {counted(explanation.parts, 'part')}."
    lines.append(f"{searched} The search ran {counted(explanation.search_trials, 'trial')}.")
    if explanation.HasField("repair"):
        where = f"is in {escape_controls(folder)}" if folder else "was not written, since it is not accepted"
        lines += ["", f"The repair, which is the candidate without its causes, {where}. Its verdict:", ""]
        lines.append(text.verdict(explanation.repair.verdict, colour))
    if explanation.cost.dollars:
        lines += ["", f"In all: {costs.sentence(explanation.cost)}"]
    return "\n".join(lines)
