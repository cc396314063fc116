"""The changed parts of one file, and the entry that a verdict makes of them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from skill_oracle.v1 import verdict_pb2 as pb

_MOST_CAUSES = 3


@dataclass(frozen=True)
class Part:
    """Some of a file's change, all of which has one status for one reason."""

    status: pb.CoverageStatus.ValueType
    reason: str
    remedy: str = ""
    lines: Sequence[int] = ()
    is_prose: bool = False


def exercised(reason: str) -> Part:
    return Part(pb.COVERAGE_STATUS_EXERCISED, reason)


def inert(reason: str) -> Part:
    return Part(pb.COVERAGE_STATUS_INERT, reason)


def not_exercised(reason: str, remedy: str, lines: Iterable[int] = (), *, is_prose: bool = False) -> Part:
    return Part(pb.COVERAGE_STATUS_NOT_EXERCISED, reason, remedy, sorted(set(lines)), is_prose)


def entry(path: str, parts: Sequence[Part]) -> pb.FileCoverage:
    left = [part for part in parts if part.status == pb.COVERAGE_STATUS_NOT_EXERCISED]
    done = [part for part in parts if part.status == pb.COVERAGE_STATUS_EXERCISED]
    shown = left or done or parts
    return pb.FileCoverage(
        path=path,
        status=pb.COVERAGE_STATUS_PARTLY if left and done else shown[0].status,
        lines=sorted({line for part in left for line in part.lines}),
        reason=sentences(part.reason for part in shown),
        remedy=sentences(part.remedy for part in left),
    )


def sentences(texts: Iterable[str]) -> str:
    """Join the first few distinct sentences, and say so if some are left out."""
    distinct = list(dict.fromkeys(filter(None, texts)))
    more = [f"There are {len(distinct) - _MOST_CAUSES} more."] if len(distinct) > _MOST_CAUSES else []
    return " ".join([*distinct[:_MOST_CAUSES], *more])
