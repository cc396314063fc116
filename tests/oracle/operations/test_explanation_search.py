import random

import pytest

from skill_oracle.oracle.operations.explanation import search
from skill_oracle.oracle.operations.explanation.search import CauseSearch, TrialResult


def run(agent, parents=(None,) * 12, suspects=()):
    """Return the groups of parts that were found, the doubt, and the trials that were asked for."""
    searching, asked = CauseSearch(parents, suspects), []
    steps = searching.steps(frozenset(range(len(parents))))
    with pytest.raises(StopIteration):
        asked.append(next(steps))
        while len(asked) < 2000:
            result = agent(asked[-1][0])
            asked.append(steps.send(result if isinstance(result, TrialResult) else TrialResult(result)))
    assert len(set(asked)) == len(asked), "no trial is counted twice"
    groups = sorted(sorted(one.part for one in group) for group in searching.result.groups)
    return groups, searching.result.doubt, asked


@pytest.mark.parametrize(
    ("agent", "groups"),
    [
        (lambda kept: 0 in kept, [[0]]),
        (lambda kept: 11 in kept, [[11]]),
        (lambda kept: {2, 9} <= kept, [[2, 9]]),
        (lambda kept: bool({2, 9} & kept), [[2], [9]]),
        (lambda kept: {1, 5, 6} <= kept or 3 in kept, [[1, 5, 6], [3]]),
    ],
)
def test_causes_are_found_alone_together_and_apart(agent, groups):
    assert run(agent)[:2] == (groups, "")


def test_the_evidence_shortens_the_search_and_cannot_mislead_it():
    plain, led, misled = (run(lambda kept: 37 in kept, [None] * 60, suspects) for suspects in ([], [37], [5]))
    assert plain[0] == led[0] == misled[0] == [[37]] and len(led[2]) < len(plain[2])


@pytest.mark.parametrize("needed", [2, 9])
def test_a_part_that_the_script_only_needs_in_order_to_run_is_no_cause(needed):
    assert run(lambda kept: TrialResult({needed, 5} <= kept, failed=5 in kept and needed not in kept))[0] == [[5]]


def test_if_the_script_fails_without_either_part_only_the_evidence_can_choose():
    def agent(kept):
        return TrialResult({2, 5} <= kept, failed=not {2, 5} <= kept)

    assert run(agent)[:2] == ([], search.BREAKS)
    assert run(agent, suspects=[5])[:2] == ([[5]], "")


def test_a_statement_is_blamed_and_not_the_block_around_it():
    groups, _, asked = run(lambda kept: 3 in kept, [None, None, 1, 2, 1, None])
    assert groups == [[3]] and all({1, 2} <= kept for kept, _ in asked if 3 in kept)


def test_no_part_is_blamed_for_what_happens_anyway_or_hardly_ever():
    chance = random.Random(0)
    assert run(lambda _: True)[:2] == ([], search.INHERITED)
    assert run(lambda _: False)[:2] == ([], search.RARE)
    runs = [run(lambda _: chance.random() < 0.4) for _ in range(40)]
    assert sum(bool(groups) for groups, _, _ in runs) <= 2
