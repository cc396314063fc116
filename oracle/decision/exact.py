"""One-sided exact tests, in fractions so that a p equal to its threshold compares as equal."""

import functools
from fractions import Fraction
from math import comb
from typing import NamedTuple


class Table(NamedTuple):
    """A 2x2 table for one task and class. A hit is a trial that shows the class."""

    hits: int
    trials: int
    baseline_hits: int
    baseline_trials: int


@functools.lru_cache(maxsize=2**14)
def fisher(table: Table) -> Fraction:
    return stratified((table,))


@functools.lru_cache(maxsize=256)
def stratified(tables: tuple[Table, ...]) -> Fraction:
    """Return the chance of at least this many candidate hits in all, given each table's margins."""
    ways, observed = [1], 0
    for hits, trials, baseline_hits, baseline_trials in tables:
        total = hits + baseline_hits
        weights = [comb(trials, k) * comb(baseline_trials, total - k) for k in range(min(total, trials) + 1)]
        convolved = [0] * (len(ways) + len(weights) - 1)
        for so_far, count in enumerate(ways):
            for k, weight in enumerate(weights):
                convolved[so_far + k] += count * weight
        ways, observed = convolved, observed + hits
    return Fraction(sum(ways[observed:]), sum(ways))
