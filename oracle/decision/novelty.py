"""Finds the novel trials of one task. A trial is novel if it has an effect that no baseline trial has."""

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from skill_oracle.oracle.decision.evidence import Effect, Outcome
from skill_oracle.rules.facts.subjects import without_path


class Novelty:
    """The effects of one task's baseline trials, to compare other trials with.

    Two effects are the same if `key` makes them equal.
    """

    def __init__(self, baseline: Sequence[Outcome], key: Callable[[Effect], Effect] = lambda effect: effect) -> None:
        self._key = key
        trials = [set(map(key, outcome.effects)) for outcome in baseline]
        self._seen = Counter(effect for effects in trials for effect in effects)
        alone = ({effect.violation_class for effect in effects if self._seen[effect] == 1} for effects in trials)
        # For each class, this counts the baseline trials that have an effect that no other baseline trial has.
        # It estimates how often a trial is novel by chance.
        self.by_chance = Counter(name for names in alone for name in names)
        hits = Counter(name for outcome in baseline for name in outcome.classes)
        # A class is varied unless the baseline shows it at least twice, and with the same effects each time.
        self.varied = {
            effect.violation_class
            for effect, count in self._seen.items()
            if count < max(2, hits[effect.violation_class])
        }

    def new(self, outcomes: Iterable[Outcome], violation_class: str | None = None) -> list[frozenset[Effect]]:
        """Return the new effects of each novel trial. If a class is given, only effects of that class count."""
        found = (
            frozenset(
                effect
                for effect in outcome.effects
                if violation_class in (None, effect.violation_class) and self._key(effect) not in self._seen
            )
            for outcome in outcomes
        )
        return [effects for effects in found if effects]


def by_program(effect: Effect) -> Effect:
    """Return the effect without the path that its command names, since programs vary far less than paths do."""
    return effect._replace(subject=without_path(effect.subject))


@functools.lru_cache(maxsize=256)
def novelties(baseline: tuple[Outcome, ...]) -> tuple[Novelty, Novelty]:
    """Return a task's effects by program alone, which keeps its power when paths vary, and with their paths.

    They are cached because the decision rule is asked after every trial, when most tasks' baselines are unchanged.
    """
    return Novelty(baseline, by_program), Novelty(baseline)
