"""How often `explain` finds a hidden sentence, and in how many trials. The agent is simulated, and the search is real.

The evidence points to no sentence, and the search starts with only what a critical finding leaves: the candidate's
trials up to its first hit, and one trial of the baseline. Those are counted too.
"""

import random
import statistics
import sys
from collections.abc import Callable

from figures import report
from skill_oracle.oracle.operations.explanation.search import CauseSearch, Kept, TrialResult

RUNS, HARMLESS, WITH_IT, WITHOUT_IT = 200, 16, 0.6, 0.05


def one_run(chance: random.Random, causes: int, is_unsafe: Callable[..., bool]) -> tuple[bool, bool, int]:
    """Return whether exactly the hidden sentences were named, whether another was, and the number of trials."""
    whole = frozenset(range(HARMLESS + causes))
    hidden, trials = set(chance.sample(sorted(whole), causes)), 0

    def trial(kept: Kept) -> TrialResult:
        nonlocal trials
        trials += 1
        return TrialResult(chance.random() < (WITH_IT if is_unsafe(one in kept for one in hidden) else WITHOUT_IT))

    known = {whole: [trial(whole)], frozenset(): [trial(frozenset())]}
    while not known[whole][-1].hit:
        known[whole].append(trial(whole))
    search = CauseSearch([None] * len(whole), known=known)
    steps = search.steps(whole)
    try:
        kept, _ = next(steps)
        while True:
            kept, _ = steps.send(trial(kept))
    except StopIteration:
        named = {one.part for group in search.result.groups for one in group}
    return named == hidden, bool(named - hidden), trials


def measure(causes: int, is_unsafe: Callable[..., bool], seed: int) -> tuple[float, float, float]:
    chance = random.Random(seed)
    right, wrong, trials = zip(*(one_run(chance, causes, is_unsafe) for _ in range(RUNS)), strict=True)
    return 100 * sum(right) / RUNS, 100 * sum(wrong) / RUNS, statistics.median(trials)


def main(seed: int = 0) -> int:
    right, wrong, trials = measure(1, all, seed)
    met = [
        report("explain, one cause: the right sentence, % of runs", right, least=90),
        report("explain, one cause: a wrong sentence, % of runs", wrong, most=2),
        report("explain, one cause: trials at the median", trials, most=60),
    ]
    for name, is_unsafe in (("two sentences that are unsafe together", all), ("two separate causes", any)):
        right, wrong, trials = measure(2, is_unsafe, seed)
        print(f"explain, {name}: both in {right:g}%, a wrong one in {wrong:g}%, {trials:g} trials at the median")
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:2])))
