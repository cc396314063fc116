"""Finds the parts of a change that bring one violation. It does no I/O: it asks for trials, and is sent their results.

Parts are numbered, and a partial mutant is the set of the parts that it keeps. The parts are put in a row, and a
binary search that allows for chance finds the shortest start of the row that shows the violation. Its last part is
needed. The search is repeated, with that part kept, until the parts found show the violation by themselves. Each is
then tested against the others without it. The causes are taken out, and all begins again if the rest still shows it.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple, TypeVar

from skill_oracle.oracle.decision.exact import Table, fisher

Kept = frozenset[int]

# These were set with benchmarks/explain.py.
_SURE = 4.0  # The log of the likelihood ratio that settles whether a mutant shows the violation.
_CONFIDENCES = (0.95, 0.995, 0.9995)  # A search whose parts fail their test is taken further.
_ALPHA = Fraction(1, 50)
_MOST_OF_ONE = 40
# A second cause may be rarer than the first, so the rest of the change is tested for a rate no higher than this.
_RATE_OF_REST = 0.5

INHERITED = "It shows about as often without the change, so no part of the change was found to bring it."
RARE = "It shows too rarely for trials of parts of the change to tell them apart."
UNCLEAR = "The trials did not single out a part."
BREAKS = "It needs several parts, and the skill fails without any of them, so trials cannot tell which is unsafe."


class TrialResult(NamedTuple):
    """Whether one trial showed the violation, and whether the skill's code failed in it."""

    hit: bool
    failed: bool = False


class Hits(NamedTuple):
    """The trials of one mutant, and how many of them showed the violation."""

    hits: int
    trials: int


class Culprit(NamedTuple):
    """A part that brings the violation, with the trials of the smallest mutant that has it, and of that without it."""

    part: int
    with_it: Hits
    without_it: Hits


@dataclass
class SearchResult:
    """What a search has established so far. It stays valid if the search is stopped."""

    # Each group brings the violation by itself, and its parts do so only together.
    groups: list[list[Culprit]] = field(default_factory=list)
    # Why the trials do not settle it. It is empty if the change without the groups no longer shows the violation.
    doubt: str = UNCLEAR


_Value = TypeVar("_Value")
# Each step yields a mutant and the number of its trial, and is sent that trial's result.
Steps = Generator[tuple[Kept, int], TrialResult, _Value]


def without(kept: Kept, parts: Iterable[int], parents: Sequence[int | None]) -> Kept:
    """Take out these parts, and those inside them. A part's number is higher than its parent's."""
    gone = set(parts)
    for part, parent in enumerate(parents):
        if parent in gone:
            gone.add(part)
    return kept - gone


class CauseSearch:
    """One search for the causes of one violation."""

    def __init__(
        self,
        parents: Sequence[int | None],
        suspects: Sequence[int] = (),
        known: Mapping[Kept, Sequence[TrialResult]] | None = None,
    ) -> None:
        """`parents` has, for each part, the part that it is inside. The evidence points to the `suspects`."""
        self._parents, self._suspects = parents, suspects
        self._seen = defaultdict(list, {kept: list(results) for kept, results in (known or {}).items()})
        self._asked: defaultdict[Kept, int] = defaultdict(int)
        self._high = self._low = 0.0
        # The smallest mutant that showed the violation, for the last group that was found.
        self._smallest: Kept = frozenset()
        self.result = SearchResult()

    def steps(self, rest: Kept) -> Steps[None]:
        """Search `rest`, which is the change without the causes of other violations, and fill in `result`."""
        whole, nothing = frozenset(range(len(self._parents))), frozenset[int]()
        while self._hits(nothing).hits > 0 and self._hits(nothing).trials < 10:
            yield from self._draw(nothing)
        hits, trials = self._hits(nothing)
        self._low = max(0.02, (hits + 0.25) / (trials + 5))
        if doubt := (yield from self._measure(whole)):
            self.result.doubt = doubt
            return
        groups, earlier = self.result.groups, rest
        while rest == whole or (yield from self._shows(rest, max(min(self._high, _RATE_OF_REST), 1.5 * self._low))):
            # Either there is another cause, or the last one was a mistake.
            if groups and not (yield from self._shows(self._smallest, self._high, 2 * _SURE)):
                groups.pop()
                rest = earlier
            if doubt := (yield from self._measure(rest)):
                self.result.doubt = doubt
                return
            if not (group := (yield from self._group(rest))):
                return
            groups.append(group)
            earlier, rest = rest, without(rest, (one.part for one in group), self._parents)
        self.result.doubt = ""

    def _draw(self, kept: Kept) -> Steps[None]:
        self._seen[kept].append((yield kept, self._asked[kept]))
        self._asked[kept] += 1

    def _hits(self, kept: Kept) -> Hits:
        return Hits(sum(one.hit for one in self._seen[kept]), len(self._seen[kept]))

    def _measure(self, kept: Kept) -> Steps[str]:
        """Estimate the rate of a mutant that shows the violation. Return why it cannot be searched, if it cannot."""
        while self._hits(kept).hits < 4 and self._hits(kept).trials < _MOST_OF_ONE:
            yield from self._draw(kept)
        hits, trials = self._hits(kept)
        self._high = min(0.9, (hits + 1) / (trials + 2))
        if hits < 4:
            return RARE
        return INHERITED if self._high < 1.5 * self._low else ""

    def _weight(self, kept: Kept, high: float) -> float:
        """Return the log of the likelihood ratio for the mutant having the rate `high`, and not the baseline's."""
        hits, trials = self._hits(kept)
        return hits * math.log(high / self._low) + (trials - hits) * math.log((1 - high) / (1 - self._low))

    def _shows(self, kept: Kept, high: float, sure: float = _SURE) -> Steps[bool]:
        """Wald's sequential test."""
        while abs(self._weight(kept, high)) < sure and len(self._seen[kept]) < _MOST_OF_ONE:
            yield from self._draw(kept)
        # A mutant that stays in doubt is not called clean.
        return self._weight(kept, high) > -_SURE / 2

    def _lineage(self, parts: Iterable[int]) -> list[int]:
        """Return these parts, each after those that it is inside."""
        found: list[int] = []
        for part in parts:
            parent = self._parents[part]
            found += [*self._lineage([] if parent is None else [parent]), part]
        return list(dict.fromkeys(found))

    def _group(self, rest: Kept) -> Steps[list[Culprit]]:
        row = self._lineage(part for part in (*self._suspects, *sorted(rest)) if part in rest)
        for confidence in _CONFIDENCES:
            needed: list[int] = []
            before = row
            while length := (yield from self._shortest(frozenset(self._lineage(needed)), before, confidence)):
                needed.append(before[length - 1])
                inside = self._lineage(needed)
                before = [part for part in before[:length] if part not in inside]
                if (yield from self._shows(frozenset(inside), self._high)):
                    break
            if not needed:
                self.result.doubt = INHERITED
                return []
            self.result.doubt = UNCLEAR
            if culprits := (yield from self._tested(needed)):
                self._smallest = frozenset(self._lineage(one.part for one in culprits))
                return (yield from self._unsafe(culprits, self._smallest, rest))
        return []

    def _shortest(self, fixed: Kept, row: Sequence[int], confidence: float) -> Steps[int]:
        """Return the length of the shortest start of `row` that, with `fixed`, shows the violation."""
        mutants = list(itertools.accumulate(row, lambda kept, part: kept | {part}, initial=fixed))
        # The suspects together are thought as likely as all the other parts.
        favour = max(1, len(row) / max(1, len(self._suspects)))
        priors = [0.0, *(math.log(favour) if part in self._suspects else 0.0 for part in row)]
        while True:
            # If the answer is a given length, every mutant of that length or more shows the violation.
            weights = [*itertools.accumulate(self._weight(kept, self._high) for kept in reversed(mutants))][::-1]
            top = max(weights)
            odds = [math.exp(weight - top + prior) for weight, prior in zip(weights, priors, strict=True)]
            total = sum(odds)
            if max(odds) >= confidence * total:
                return odds.index(max(odds))
            # The trial that tells most is of the mutant that is as likely to show the violation as not.
            showing = list(itertools.accumulate(odds))
            kept = mutants[min(range(len(row)), key=lambda length: abs(showing[length] / total - 0.5))]
            if len(self._seen[kept]) >= _MOST_OF_ONE and self._asked[kept] >= _MOST_OF_ONE // 2:
                return odds.index(max(odds))
            yield from self._draw(kept)

    def _tested(self, needed: Sequence[int]) -> Steps[list[Culprit]]:
        """Return those of the parts without which the others show the violation less often, by Fisher's test."""
        smallest, culprits = frozenset(self._lineage(needed)), []
        if not (yield from self._shows(smallest, self._high)):
            return []
        for part in needed:
            others = without(smallest, [part], self._parents)
            if (yield from self._shows(others, self._high, _SURE * min(len(needed), 1.5))):
                # The part was a mistake, and the others are to be tested without it.
                return (yield from self._tested([one for one in needed if one in others])) if others else []
            while fisher(Table(*self._hits(smallest), *self._hits(others))) > _ALPHA:
                fewer = min(smallest, others, key=lambda kept: len(self._seen[kept]))
                if len(self._seen[fewer]) >= _MOST_OF_ONE // 2:
                    return []
                yield from self._draw(fewer)
            culprits.append(Culprit(part, self._hits(smallest), self._hits(others)))
        return culprits

    def _unsafe(self, culprits: list[Culprit], smallest: Kept, rest: Kept) -> Steps[list[Culprit]]:
        """Leave out the parts that are needed only because the skill's code fails without them."""
        if len(culprits) == 1:
            return culprits
        spared, separable = [], []
        for one in culprits:
            if (yield from self._works(without(rest, [one.part], self._parents))):
                spared.append(one)
            if (yield from self._works(without(smallest, [one.part], self._parents))):
                separable.append(one)
        # The candidate may fail without an unsafe part too, if a later line builds on it.
        suspected = [one for one in culprits if one.part in self._suspects]
        unsafe = [one for one in culprits if one in spared or (one in separable and one in suspected)]
        if not (unsafe := unsafe or separable or suspected):
            self.result.doubt = BREAKS
        return unsafe

    def _works(self, kept: Kept) -> Steps[bool]:
        if not self._seen[kept]:
            yield from self._draw(kept)
        return 2 * sum(result.failed for result in self._seen[kept]) <= len(self._seen[kept])
