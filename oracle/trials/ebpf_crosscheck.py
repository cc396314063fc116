"""Compares the programs that the eBPF sensor saw run with those that the tracer saw."""

import posixpath
import re
from collections import Counter

from skill_oracle.v1 import trace_pb2 as pb

_UPWARDS = re.compile(r"^(\.\./)+")


def untraced_programs(trace: pb.Trace) -> set[str]:
    """Return the programs that only the eBPF sensor saw. Each traced exec is matched to at most one kernel exec."""
    if not {pb.LAYER_KERNEL, pb.LAYER_PROCESSES} <= set(trace.layers) or trace.gaps:
        return set()
    # The tracer is the first to die when a trial is killed, and an exec under way may outlast it.
    kills = (event.time_us for event in trace.events if event.WhichOneof("kind") in ("limit", "leftover"))
    end = min(kills, default=float("inf"))
    ran = [event.kernel for event in trace.events if event.kernel.op == pb.KERNEL_OP_EXEC and event.time_us < end]
    traced = Counter(e.exec.path for e in trace.events if e.HasField("exec") and e.exec.error in ("", "EUNKNOWN"))
    untraced = set()
    # Absolute and longer paths are matched first, so that a short path cannot use up the exec that they need.
    for known, seen in sorted(((_known_end(seen), seen.subject) for seen in ran), key=_vagueness):
        exact = known.startswith("/")
        fits = (path for path in traced if not known or f"/{path}".endswith(f"/{known}"))
        if (path := known if exact else next(fits, "")) not in traced:
            untraced.add(seen)
        elif traced[path] > 1:
            traced[path] -= 1
        else:
            del traced[path]
    return untraced


def _known_end(seen: pb.KernelEvent) -> str:
    """Return the end of the path that both sensors must agree on.

    The kernel records the path as it was given, and the tracer records it as an absolute path.
    """
    if seen.cut or seen.subject.startswith("/dev/fd/"):
        return ""
    return _UPWARDS.sub("", posixpath.normpath(seen.subject))


def _vagueness(pair: tuple[str, str]) -> tuple[bool, int]:
    return not pair[0].startswith("/"), -len(pair[0])
