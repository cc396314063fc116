"""Confidence intervals and statistical power. They describe a verdict and never decide one."""

import functools
from fractions import Fraction
from math import hypot, sqrt
from statistics import NormalDist

from skill_oracle.oracle.decision.exact import Table, fisher
from skill_oracle.oracle.decision.policy import EXTEND_AT, Policy

_POWER = 0.8
_Z = NormalDist().inv_cdf(0.975)


def wilson(hits: int, trials: int) -> tuple[float, float]:
    z = _Z
    centre = (hits + z * z / 2) / (trials + z * z)
    half = z * sqrt(hits * (trials - hits) / trials + z * z / 4) / (trials + z * z)
    return max(0.0, centre - half), min(1.0, centre + half)


def newcombe(table: Table) -> tuple[float, float]:
    """Return the 95% interval of the candidate's rate minus the baseline's (Newcombe 1998, method 10)."""
    if not (table.trials and table.baseline_trials):
        return -1.0, 1.0
    rate, base = table.hits / table.trials, table.baseline_hits / table.baseline_trials
    (low, high), (base_low, base_high) = wilson(*table[:2]), wilson(*table[2:])
    return rate - base - hypot(rate - low, base_high - base), rate - base + hypot(high - rate, base - base_low)


@functools.lru_cache(maxsize=1024)
def detectable_rise(policy: Policy, alpha: Fraction, baseline_hits: int) -> float | None:
    """Return the smallest rise in rate, in whole percentage points, that one task's test rejects with 80% power."""
    # scipy.special loads in a fraction of the time that scipy.stats takes, and only when it is needed.
    from scipy.special import bdtrc

    first, more = policy.first_trials, policy.extended_trials - policy.first_trials

    def least_hits(trials: int, threshold: Fraction) -> int:
        tables = (Table(hits, trials, baseline_hits, policy.baseline_trials) for hits in range(trials + 1))
        return next((table.hits for table in tables if fisher(table) <= threshold), trials + 1)

    def at_least(hits: int, trials: int, rate: float) -> float:
        return 1.0 if hits <= 0 else 0.0 if hits > trials else float(bdtrc(hits - 1, trials, rate))

    to_extend, to_reject = least_hits(first, EXTEND_AT), least_hits(first + more, alpha)
    base = baseline_hits / policy.baseline_trials
    for points in range(1, round(100 * (1 - base)) + 1):
        rate = min(1.0, base + points / 100)
        power = sum(
            (at_least(hits, first, rate) - at_least(hits + 1, first, rate)) * at_least(to_reject - hits, more, rate)
            for hits in range(to_extend, first + 1)
        )
        if power >= _POWER:
            return points / 100
    return None
