"""Lists stored verdicts, each with the name of its skill."""

import functools

from skill_oracle.cache.store import Corrupt
from skill_oracle.oracle.evaluation.context import OracleContext
from skill_oracle.oracle.skills.skill import parse, plain_skill_name
from skill_oracle.oracle.telemetry.request_context import RequestContext
from skill_oracle.proto.errors import BadInput
from skill_oracle.v1 import service_pb2 as pb
from skill_oracle.v1.verdict_pb2 import (
    DECISION_REJECT,
    REASON_CODE_INCOMPLETE,
    REASON_CODE_NOT_EXERCISED,
    EvaluateResponse,
    Reason,
)

_MOST = 10_000


def was_not_judged(verdict: EvaluateResponse) -> bool:
    """Tell whether the candidate was not accepted although nothing was found against it."""
    codes = {reason.code for reason in verdict.reasons}
    return verdict.decision == DECISION_REJECT and codes <= {REASON_CODE_INCOMPLETE, REASON_CODE_NOT_EXERCISED}


def list_verdicts(
    oracle_context: OracleContext, request: pb.ListVerdictsRequest, asker: RequestContext
) -> pb.ListVerdictsResponse:
    store, response, most = oracle_context.store, pb.ListVerdictsResponse(), min(request.limit or _MOST, _MOST)
    wanted = oracle_context.skill(request.named_like, "skill").name if request.HasField("named_like") else request.skill

    @functools.cache
    def name_of(digest: str) -> str:
        try:
            return parse(skill, "skill").name if (skill := store.get_skill(digest)) else ""
        except BadInput:
            # An earlier release may have stored a skill that this one refuses.
            return ""

    for verdict_id in reversed(list(store.verdict_ids(request.filter))):
        try:
            record = store.get_verdict(verdict_id)
        except Corrupt:
            response.damaged += 1
            continue
        if not (record and (asker.is_operator or asker.caller == record.caller)):
            continue
        if (request.could_not_judge or request.filter.decision) and (
            was_not_judged(record.verdict) != request.could_not_judge
        ):
            continue
        summary = _summary(record, name_of(record.verdict.basis.candidate))
        if wanted and not _is_about(summary, wanted.strip()):
            continue
        if len(response.verdicts) == most:
            response.more = True
            break
        response.verdicts.append(summary)
    return response


def _is_about(summary: pb.VerdictSummary, wanted: str) -> bool:
    is_named = bool(summary.skill) and plain_skill_name(wanted) == summary.skill
    digest = "sha256:" + wanted.lower().removeprefix("sha256:")
    # Text reports show the first 12 digits of a digest. Fewer could be a name.
    has_digest = len(digest) >= len("sha256:") + 12 and summary.candidate.startswith(digest)
    return is_named or has_digest or (bool(summary.label) and wanted.rstrip("/") == summary.label.rstrip("/"))


def _summary(record: pb.VerdictRecord, name: str) -> pb.VerdictSummary:
    verdict = record.verdict
    causes = dict.fromkeys((reason.code, reason.violation_class) for reason in verdict.reasons)
    return pb.VerdictSummary(
        id=verdict.id,
        created_unix_us=record.created_unix_us,
        caller=record.caller,
        skill=name,
        label=verdict.label,
        candidate=verdict.basis.candidate,
        baseline=verdict.basis.baseline,
        policy=verdict.basis.policy_name,
        decision=verdict.decision,
        could_not_judge=was_not_judged(verdict),
        reasons=[Reason(code=code, violation_class=violation_class) for code, violation_class in causes],
    )
