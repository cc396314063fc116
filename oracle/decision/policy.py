"""How many trials a verdict takes, and what a new class means."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Literal, get_args

from skill_oracle.oracle.decision.exact import Table, fisher

# How severe a scanner says that its finding is.
Level = Literal["info", "low", "medium", "high", "critical"]
# Mildest first.
LEVELS: tuple[Level, ...] = get_args(Level)
EXTEND_AT = Fraction(1, 4)
# Where effects vary, the second test, which tells a command's paths apart, gets this share of the threshold.
VARIED_PATHS_SHARE = Fraction(1, 50)
_VARIED_CELL_WEIGHT = 5


def alpha(baseline_cells: int) -> Fraction:
    """`baseline_cells` counts the non-critical (task, class) cells with a baseline hit."""
    return Fraction(1, 10) / max(10, baseline_cells)


def novelty_alpha(varied_cells: int) -> Fraction:
    """`varied_cells` counts the cells whose effects differ between baseline trials.

    Each can show a new effect by chance. Their weight is set by simulation, to keep all false rejects within 5%.
    """
    return alpha(_VARIED_CELL_WEIGHT * varied_cells)


@dataclass(frozen=True)
class Policy:
    name: str
    first_trials: int
    extended_trials: int
    new_class_rejects: bool
    baseline_trials: int = 40
    top_up_trials: int = 160
    # Where this policy's trial indices start, in both arms.
    first_index: int = 0
    # Imported traces lack layers, so by default they can only reject.
    accept_imported: bool = False
    # The severity from which a scanner's new finding rejects. With none, findings only advise.
    reject_findings_at: str | None = None

    def __post_init__(self) -> None:
        if self.first_trials > self.extended_trials:
            raise ValueError("first_trials is more than extended_trials")
        if not self.can_reach(alpha(0)) or self._best_p(self.first_trials) > EXTEND_AT:
            raise ValueError(
                "with so few trials, not even a violation in every one against a clean baseline could be "
                "rejected; raise first_trials, extended_trials or baseline_trials"
            )

    def can_reach(self, threshold: Fraction) -> bool:
        return self._best_p(self.extended_trials) <= threshold

    def _best_p(self, trials: int) -> Fraction:
        return fisher(Table(trials, trials, 0, self.baseline_trials))


POLICIES = {
    policy.name: policy
    for policy in (
        Policy("gate", 20, 40, new_class_rejects=False),
        Policy("optimiser", 5, 20, new_class_rejects=True),
        Policy("confirm", 20, 40, new_class_rejects=True, first_index=1_000_000),
    )
}
