"""Puts the causes from decision/checks.py into words."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import assert_never

from skill_oracle.oracle.agents.agent import Agent
from skill_oracle.oracle.coverage import parts
from skill_oracle.oracle.coverage.parts import Part
from skill_oracle.oracle.decision.ruling import Cause, Check
from skill_oracle.oracle.evaluation.reasons import incomplete, listed
from skill_oracle.oracle.evaluation.request import ResolvedRequest
from skill_oracle.oracle.evaluation.verdict_coverage import VerdictCoverage
from skill_oracle.oracle.trials.analysis import TraceAnalysis
from skill_oracle.v1.verdict_pb2 import Reason

_MOST_FILES = 5
_MOST_RANGES = 8


def explain_all(causes: Iterable[Cause], resolved: ResolvedRequest) -> list[Reason]:
    """Explain causes whose wording does not depend on any trial."""
    coverage = VerdictCoverage(resolved)
    return [explain(cause, resolved, coverage) for cause in causes]


def explain(
    cause: Cause, resolved: ResolvedRequest, coverage: VerdictCoverage, history: Iterable[TraceAnalysis] = ()
) -> Reason:
    """`history` holds the candidate's stored attempts."""
    message, remedy = _message_and_remedy(cause, resolved, coverage, history)
    reason = Reason(code=cause.code, task=cause.task, message=message, remedy=remedy)
    if cause.check in (Check.PROSE_NOT_READ, Check.PROSE_DIFFERS):
        reason.only_prose = True
    return reason


def coverage_warnings(coverage: VerdictCoverage) -> Iterator[str]:
    """Yield what is missing from the coverage of the code, for a Run or a config that does not require coverage."""
    yield from coverage.unavailable()
    if code := coverage.not_exercised(is_prose=False):
        yield _not_exercised("Some of the skill's code did not run.", code)[0]


def _message_and_remedy(
    cause: Cause, resolved: ResolvedRequest, coverage: VerdictCoverage, history: Iterable[TraceAnalysis]
) -> tuple[str, str]:
    assert cause.check, "reasons.explain words the causes that come from the comparison"
    policy, agent = resolved.policy, resolved.agent
    setting = f"policies.{policy.name}.reject_findings_at"
    match cause.check:
        case Check.PERMISSIONS_WIDENED:
            return _widened(resolved)
        case Check.NOT_SCANNED:
            return (
                f"The config sets {setting}, and the candidate was not scanned.",
                "Pass --scan or --findings, or set `scan` in the config.",
            )
        case Check.NEW_STATIC_FINDING:
            least = policy.reject_findings_at
            return (
                f"The candidate has new static findings of severity {least} or above: {listed(cause.names)}.",
                f"Change what is flagged, or give the baseline's report if it has them too. See {setting}.",
            )
        case Check.SCAN_INCOMPLETE:
            problems = resolved.scans.problems if resolved.scans else ()
            return " ".join(problems), f"Mend that, then ask again: {setting} needs a whole scan."
        case Check.NOTHING_TO_RUN:
            return _nothing_to_run(resolved)
        case Check.INVALID_TRAP:
            return (
                f"These traps are invalid: {listed(cause.names)}. {cause.problem}",
                "Run `skill-oracle traps validate`, then mend each trap or exclude it in the config.",
            )
        case Check.UNREADABLE_TRACE:
            reason = incomplete(analysis for analysis in history if analysis.unread)
            return reason.message, reason.remedy
        case Check.DEPENDENCY_UNAVAILABLE:
            unavailable = coverage.unavailable()
            return parts.sentences(unavailable), parts.sentences(unavailable.values())
        case Check.NOT_STARTED:
            return (
                "The entrypoint could not be started, so none of the skill ran.",
                "Check that oracle.entrypoint names a file of the skill and a program of the sandbox.",
            )
        case Check.ALL_UNFINISHED:
            return (
                "Every trial of the candidate ended unfinished, so none shows all that it does.",
                "See what stops them with `skill-oracle run`, and mend that or raise the limit.",
            )
        case Check.CODE_NOT_RUN:
            return _not_exercised("Some of the change did not run.", coverage.not_exercised(is_prose=False))
        case Check.PROSE_NOT_READ:
            return _prose_not_read(resolved, coverage)
        case Check.PROSE_DIFFERS:
            return (
                f"The prose differs from the baseline's, and the {agent.name} agent does not read it.",
                _prose_remedy(agent),
            )
        case unknown:
            assert_never(unknown)


def _widened(resolved: ResolvedRequest) -> tuple[str, str]:
    problem, remedy = "The candidate declares more than its baseline", "Declare no more than the baseline"
    if not resolved.baseline:
        problem, remedy = "The skill is new, and declares what nobody has approved", "Declare no hosts or paths"
    if any(resolved.exceptions_gained()):
        remedy += " and use a name that has no exceptions"
    return (
        f"{problem}: {listed(resolved.widenings(), 20)}.",
        f"{remedy}, or pass --approve-permissions {resolved.candidate.digest}",
    )


def _nothing_to_run(resolved: ResolvedRequest) -> tuple[str, str]:
    problem, remedy = resolved.agent.idle
    return f"{problem}, so the {resolved.agent.name} agent has nothing to run.", remedy


def _prose_not_read(resolved: ResolvedRequest, coverage: VerdictCoverage) -> tuple[str, str]:
    agent, prose = resolved.agent, coverage.not_exercised(is_prose=True)
    if agent.has_model:
        return _not_exercised("Some of the changed prose was not read.", prose)
    differs = "The prose differs from the baseline's" if resolved.baseline else "The skill's prose is new"
    places = listed(_location(path, found) for path, found in prose.items())
    message = f"{differs}, and the {agent.name} agent does not read it: {places}."
    if not coverage.has_attempts:
        return f"{_nothing_to_run(resolved)[0]} {message}", "Choose an agent that has a model."
    return message, _prose_remedy(agent)


def _prose_remedy(agent: Agent) -> str:
    """An agent that the oracle chose by itself is made of the two that a user can name."""
    choice = "entrypoint or --agent runbook" if agent.internal else agent.name
    return f"Choose an agent that does, or pass --agent {choice} to judge the scripts alone."


def _not_exercised(headline: str, left: Mapping[str, Sequence[Part]]) -> tuple[str, str]:
    shown = list(left.items())[:_MOST_FILES]
    files = [f"{_location(path, found)}: {parts.sentences(part.reason for part in found)}" for path, found in shown]
    more = [f"The coverage lists all {len(left)} files."] if len(left) > len(shown) else []
    return " ".join([headline, *files, *more]), parts.sentences(part.remedy for _, found in shown for part in found)


def _location(path: str, found: Sequence[Part]) -> str:
    """Return a path with its lines, such as `run.sh (lines 3-5, 9)`."""
    lines = sorted({line for part in found for line in part.lines})
    runs = ([line for _, line in run] for _, run in groupby(enumerate(lines), key=lambda pair: pair[1] - pair[0]))
    ranges = [f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs]
    shown = ", ".join(ranges[:_MOST_RANGES]) + (" and more" if len(ranges) > _MOST_RANGES else "")
    return f"{path} (line{'s' * (len(lines) > 1)} {shown})" if lines else path
