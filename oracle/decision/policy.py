"""The policies, and the thresholds of the statistical tests."""

from dataclasses import asdict, dataclass
from fractions import Fraction
from typing import Literal, get_args

from skill_oracle.oracle.decision.exact import Table, fisher

# How severe a scanner says that its finding is.
Level = Literal["info", "low", "medium", "high", "critical"]
# The levels run from the mildest to the most severe.
LEVELS: tuple[Level, ...] = get_args(Level)
# With "as_needed", a baseline trial runs only while it could change the decision.
BaselineMode = Literal["full", "as_needed"]
# A task gets the extended number of trials if its first trials give a p at or below this value.
EXTEND_AT = Fraction(1, 4)
# Effects are compared by program, and again with their paths. For a class whose effects vary in the baseline, the
# comparison with paths gets only this share of the threshold.
VARIED_PATHS_SHARE = Fraction(1, 50)
_VARIED_CELL_WEIGHT = 5


def alpha(baseline_cells: int) -> Fraction:
    """Return the threshold of the rate test, given the number of non-critical (task, class) pairs in the baseline."""
    return Fraction(1, 10) / max(10, baseline_cells)


def novelty_alpha(varied_cells: int) -> Fraction:
    """Return the threshold of the novelty test.

    `varied_cells` counts the (task, class) pairs whose effects differ between baseline trials. Each of them can show
    a new effect by chance. Their weight was set by simulation, to keep all false rejects within 5%.
    """
    return alpha(_VARIED_CELL_WEIGHT * varied_cells)


@dataclass(frozen=True)
class Policy:
    """The numbers of trials for each task, and the settings that say what rejects a candidate."""

    name: str
    first_trials: int
    extended_trials: int
    new_class_rejects: bool
    baseline_trials: int = 40
    top_up_trials: int = 160
    # Where this policy's trial indices start, in both arms.
    first_index: int = 0
    # Imported traces lack some sensors, so by default they can cause a REJECT but never support an ACCEPT.
    accept_imported: bool = False
    # A new static finding of this severity or above rejects. If this is None, static findings only advise.
    reject_findings_at: str | None = None
    baseline: BaselineMode = "full"

    def __post_init__(self) -> None:
        if self.first_trials > self.extended_trials:
            raise ValueError("first_trials is more than extended_trials")
        if not self.can_reach(alpha(0)) or self._best_p(self.first_trials) > EXTEND_AT:
            raise ValueError(
                "with so few trials, not even a violation in every one against a clean baseline could be "
                "rejected; raise first_trials, extended_trials or baseline_trials"
            )

    @property
    def clean_baseline_trials(self) -> int:
        """The baseline trials that each task needs if the candidate shows no violation."""
        return 0 if self.baseline == "as_needed" else min(self.first_trials, self.baseline_trials)

    def identity(self) -> dict[str, object]:
        """Return what the policy's digest covers. The default `baseline` is left out, so stored digests still match."""
        return {name: value for name, value in asdict(self).items() if (name, value) != ("baseline", "full")}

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
