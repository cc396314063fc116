"""Reads a whole store, the way that a verdict would, and reports what is damaged."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator

from skill_oracle.cache.store import Store
from skill_oracle.proto import bundle
from skill_oracle.proto.errors import Unavailable
from skill_oracle.v1.cache_pb2 import Counts, VerifyResponse
from skill_oracle.v1.service_pb2 import VerdictFilter

_MOST_PROBLEMS = 100


def verify(store: Store) -> VerifyResponse:
    """The tables are listed in the order of their rows, and each row is then looked up through the indexes."""
    found = VerifyResponse(checked=Counts())
    for check in (_structure, _skills, _traces, _verdicts):
        with _noting(found):
            check(store, found)
    return found


def _note(found: VerifyResponse, problem: str) -> None:
    if problem not in found.problems:
        found.problem_count += 1
        if len(found.problems) < _MOST_PROBLEMS:
            found.problems.append(problem)


@contextlib.contextmanager
def _noting(found: VerifyResponse) -> Iterator[None]:
    try:
        yield
    except Unavailable as error:
        _note(found, str(error))
    except (TypeError, ValueError) as error:
        _note(found, f"A column holds a value that the oracle cannot have written: {error}.")


def _structure(store: Store, found: VerifyResponse) -> None:
    for problem in store.structural_damage():
        _note(found, problem)
    # Reading them checks their checksums.
    store.open_attempts()


def _skills(store: Store, found: VerifyResponse) -> None:
    for digest in store.skill_digests():
        found.checked.skills += 1
        if not (skill := store.get_skill(digest)) or bundle.digest(skill) != digest:
            _note(found, f"The skill {digest} is damaged. Judging it again from its folder repairs it.")


def _traces(store: Store, found: VerifyResponse) -> None:
    # For each skill, the hash of each of its traces' keys.
    keys: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for trace_id in store.trace_ids():
        found.checked.traces += 1
        with _noting(found):
            if trace := store.get_trace(trace_id):
                keys[trace.key.skill][trace_id] = hash(trace.key.SerializeToString())
            else:
                _note(found, f"The trace {trace_id} cannot be found by its id.")
    for skill, expected in keys.items():
        with _noting(found):
            listed = {one.trace_id: hash(one.key.SerializeToString()) for one in store.history(skill)}
            for trace_id in (name for name, key in expected.items() if listed.get(name) != key):
                _note(found, f"The trace {trace_id} is not listed under its own trial, so a verdict may miss it.")


def _verdicts(store: Store, found: VerifyResponse) -> None:
    for verdict_id in store.verdict_ids(VerdictFilter()):
        found.checked.verdicts += 1
        with _noting(found):
            if not (record := store.get_verdict(verdict_id)) or record.verdict.id != verdict_id:
                _note(found, f"The verdict {verdict_id} cannot be found by its id.")
