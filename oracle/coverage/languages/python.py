"""The statements of python code."""

from collections.abc import Sequence

from skill_oracle.oracle.coverage.languages.statement import Statement
from skill_oracle.v1.trace_pb2 import CodeRun


def statements(source: bytes, runs: Sequence[CodeRun] = ()) -> list[Statement]:
    raise NotImplementedError
