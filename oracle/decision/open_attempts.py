"""When attempts that have no trace in the store leave a candidate's evidence incomplete."""

# One loss is a machine's bad luck. Several may be how a rare violation keeps being missed.
MOST_LOST = 2


def leave_incomplete(recoverable: int, lost: int) -> bool:
    """An attempt that may still be recovered may hold a critical finding, so even one rules out an ACCEPT."""
    return recoverable > 0 or lost > MOST_LOST
