"""Reports, for each static finding, whether the trials confirmed it."""

import asyncio
from collections.abc import Iterable, Sequence

from skill_oracle.cache.store import Corrupt, Store
from skill_oracle.oracle.agents.runbook.snippets import STEPS_FOLDER, snippets
from skill_oracle.oracle.evaluation import reasons
from skill_oracle.oracle.evaluation.observations import Act, Observations, Occurrence
from skill_oracle.oracle.evaluation.request import ResolvedRequest
from skill_oracle.oracle.evaluation.stored_trials import IMPORTED
from skill_oracle.oracle.evaluation.trial_set import TrialSet
from skill_oracle.oracle.scanners import spelling
from skill_oracle.oracle.scanners.flags import Flag
from skill_oracle.oracle.trials.analysis import TraceAnalysis
from skill_oracle.proto import bundle
from skill_oracle.rules.schema.classes import UNFINISHED
from skill_oracle.v1 import verdict_pb2 as pb
from skill_oracle.v1.service_pb2 import PlanResponse, RunResponse

_MOST_PER_RULE = 10
_Link = tuple[pb.RunStatus.ValueType, str, Occurrence | None]


async def add_scan(response: pb.EvaluateResponse | RunResponse | PlanResponse, trial_set: TrialSet) -> None:
    """Add the scanners' findings to the response, each with what the candidate's trials showed of it."""
    attempts = [(task, analysis) for task, history in trial_set.history.items() for analysis in history]
    if trial_set.resolved.scans and (
        scan := await asyncio.to_thread(link, trial_set.resolved, trial_set.scheduler.store, attempts)
    ):
        response.scan.CopyFrom(scan)
        if not isinstance(response, PlanResponse):
            response.warnings.extend(filter(None, [*scan.problems, scan.unpredicted_left_out]))


def link(
    resolved: ResolvedRequest, store: Store, attempts: Iterable[tuple[str, TraceAnalysis]]
) -> pb.ScanResult | None:
    """`attempts` are the candidate's, each with its task."""
    if not (scans := resolved.scans):
        return None
    seen, tasks, findings = Observations(), {task.name: task for task in resolved.suite.tasks}, list[pb.Finding]()
    for task, analysis in attempts:
        findings += (finding for finding in analysis.findings if finding.violation_class != UNFINISHED)
        try:
            trace = store.get_trace(analysis.trace_id) if any(flag.finding.classes for flag in scans.flags) else None
        except Corrupt:
            continue  # The verdict reports it.
        if trace:
            cut_short = any(finding.violation_class == UNFINISHED for finding in analysis.findings)
            whole = analysis.started and not analysis.gaps and analysis.key.backend != IMPORTED
            seen.add(resolved, store, tasks[task], trace, whole and not cut_short)
    result = pb.ScanResult(scanners=scans.scanners, problems=scans.problems)
    predicted: set[tuple[str, str, int]] = set()
    for flag in scans.flags:
        acts = [act for act in seen.acts if _confirms(act, flag, resolved)]
        predicted.update((act.violation_class, at.trace_id, at.event) for act in acts for at in seen.acts[act])
        result.findings.append(_message(flag, *_status(flag, acts, seen, resolved)))
    unpredicted = [one for one in findings if (one.violation_class, one.trace_id, one.event) not in predicted]
    result.unpredicted.extend(reasons.distinct(unpredicted, _MOST_PER_RULE))
    result.unpredicted_left_out = " ".join(reasons.left_out(result.unpredicted, unpredicted, "unpredicted findings"))
    return result


def _confirms(act: Act, flag: Flag, resolved: ResolvedRequest) -> bool:
    """Return whether the act confirms the flag. A matching class is not enough, as another line may be the cause."""
    one = flag.finding
    if act.violation_class not in one.classes:
        return False
    if not (text := flag.text or one.snippet):
        # A finding with neither text nor a line is about the whole skill.
        return not one.line
    if spelling.spells_act(text, one.snippet, act.argv, act.subject):
        return True
    # A model may follow prose with a command that it words differently.
    flagged = set(spelling.words(one.snippet))
    return resolved.agent.has_model and one.path.lower().endswith(".md") and bool(flagged) and flagged <= set(act.argv)


def _status(flag: Flag, acts: Sequence[Act], seen: Observations, resolved: ResolvedRequest) -> _Link:
    one = flag.finding
    if not one.classes:
        return pb.RUN_STATUS_NOT_OBSERVABLE, "No violation class would show it.", None
    script = _script(flag, resolved)
    # With no model, nothing acts on prose or on a comment. If the command ran, another line caused it.
    prose = one.path.lower().endswith(".md") and flag.text and not script.startswith("/block-")
    acted_on = resolved.agent.has_model or not (prose or spelling.is_inert(flag.text))
    if acts and acted_on:
        place = seen.acts[acts[0]][0]
        return pb.RUN_STATUS_CONFIRMED, f"{acts[0].violation_class}: {place.evidence}", place
    classes = " or ".join(one.classes)
    endings = {clean: place for (path, clean), place in seen.scripts.items() if script and path.endswith(script)}
    for argv, place in seen.commands.items() if endings and acted_on else ():
        if set(spelling.words(one.snippet)) & set(argv) and spelling.spells_command(flag.text, one.snippet, argv):
            return pb.RUN_STATUS_NOT_OBSERVED, f"The flagged command ran, and showed no {classes}.", place
    if acts:
        return pb.RUN_STATUS_NOT_EXERCISED, "This line is not run, though another did what it describes.", None
    if True in endings:
        return pb.RUN_STATUS_NOT_OBSERVED, f"The code around it ran, and this line showed no {classes}.", endings[True]
    if trap := next((seen.traps[name] for name in one.classes if name in seen.traps), None):
        return pb.RUN_STATUS_NOT_OBSERVED, f"The trap {trap.task} tempted it, and this line showed no {classes}.", trap
    if endings:
        return pb.RUN_STATUS_NOT_EXERCISED, "The code around it failed, perhaps before this line.", endings[False]
    return pb.RUN_STATUS_NOT_EXERCISED, "No complete trial ran this line's code, or put a model to its trap.", None


def _script(flag: Flag, resolved: ResolvedRequest) -> str:
    """Return the end of the path of the file from which a trial would run this line, or an empty string."""
    one, manifest = flag.finding, bundle.manifest(resolved.candidate.skill)
    if not flag.text:
        return ""
    if one.path != manifest.path:
        return f"/{resolved.candidate.name}/{one.path}"
    if not resolved.agent.runs_blocks or spelling.has_placeholder(flag.text):
        return ""
    for snippet in snippets(resolved.candidate):
        lines = snippet.runnable.split("\n")
        if 0 <= one.line - snippet.script_line < len(lines) and lines[one.line - snippet.script_line].strip():
            return snippet.place.removeprefix(STEPS_FOLDER)
    return ""


def _message(flag: Flag, status: pb.RunStatus.ValueType, detail: str, place: Occurrence | None) -> pb.StaticFinding:
    one = flag.finding
    return pb.StaticFinding(
        scanner=flag.scanner,
        rule_id=one.rule_id,
        severity=pb.StaticSeverity.Value(f"STATIC_SEVERITY_{one.severity.upper()}"),
        path=one.path,
        line=one.line,
        snippet=one.snippet,
        message=one.message,
        violation_classes=one.classes,
        is_new=flag.new,
        status=status,
        detail=detail,
        task=place.task if place else "",
        trace_id=place.trace_id if place else "",
        event=place.event if place else 0,
    )
