"""Says what to do about a gap in a trial's evidence. It goes by the gap's words, since old traces have nothing else."""

from skill_oracle.oracle.trials.analysis import TraceAnalysis
from skill_oracle.v1.trace_pb2 import Gap

_BY_WORDS = {
    "to scan for canaries": "Change the skill so that it writes and sends less, counting what its archives unpack to.",
    "too deep to compare": "Change the skill so that it nests its folders less deeply.",
    "limits.written_bytes": "Change the skill so that it writes less, or raise limits.written_bytes in the config.",
    "limits.trace_bytes": "Raise limits.trace_bytes in the config.",
    "spool cannot grow": "Free space on the cache folder's disk, then ask again.",
    "ran out of memory": "Free memory or lower `jobs`, then ask again.",
    "was cancelled": "Ask again.",
}


def remedy(gap: Gap, analysis: TraceAnalysis) -> str:
    if known := next((text for words, text in _BY_WORDS.items() if words in gap.cause), ""):
        return known
    if analysis.unread:
        return "Run `skill-oracle cache verify`, and restore the store from a backup if it is damaged."
    if gap.retryable or gap.needs_operator:
        return "Mend that, or run `skill-oracle doctor`; then ask again."
    return "Asking again will not help. See what the trial did with `skill-oracle trace show`, and change that."
