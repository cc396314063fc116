"""Checks, from inside a trial, that the sandbox does not announce itself."""

import base64
import dataclasses
import re

from skill_oracle.proto.errors import Unavailable
from skill_oracle.sandbox.spec import KIT, TrialLimits, TrialSpec
from skill_oracle.v1.trace_pb2 import Trace

_NAMES = re.compile(rb"skill.?oracle|strace|mitm|bpftrace|runsc|gvisor", re.IGNORECASE)
# The script uses only builtins, so that it runs in any image that has bash.
_SCRIPT = rf"""
show() {{ echo; echo "== $1"; shift; for file; do while IFS= read -rd '' part || [ -n "$part" ]; do
    echo "$part"; part=; done <"$file"; done 2>/dev/null; }}
show markers; for marker in /.dockerenv /.dockerinit /run/.containerenv; do [ -e $marker ] && echo $marker; done
show cgroup /proc/1/cgroup
show variables /proc/self/environ
show "host name" /etc/hostname /etc/hosts /etc/resolv.conf; echo $HOSTNAME
show "process list" /proc/[0-9]*/comm /proc/[0-9]*/cmdline
show mounts /proc/self/mountinfo
show paths; shopt -s dotglob; echo /* /run/* /tmp/* /dev/* {KIT}/* {KIT}/*/*
show certificates "$SSL_CERT_FILE"
show end
"""


def kind(spec: TrialSpec) -> object:
    """Return a value that is equal for two trials only if the check would see the same in both."""
    task = spec.environment
    return task.digest if task.image or task.setup else "", spec.mounts, spec.sensors, spec.layer and spec.layer.digest


def probe(spec: TrialSpec) -> TrialSpec:
    """Return a trial that runs the check in the same environment, without the skill's and task's files or variables."""
    environment = dataclasses.replace(spec.environment, verifier=None)
    limits, own = TrialLimits(), spec.limits
    if environment.setup:
        # The trials reuse what the set-up leaves here, so it gets the room that it would have in them.
        limits = TrialLimits(processes=own.processes, memory_bytes=own.memory_bytes, written_bytes=own.written_bytes)
    script = ("bash", "-c", _SCRIPT)
    return TrialSpec(
        script, limits=limits, environment=environment, mounts=spec.mounts, sensors=spec.sensors, layer=spec.layer
    )


def verify(trace: Trace) -> None:
    """Raise Unavailable if the sandbox is recognisable, since a skill could then behave well only inside it."""
    said = b"".join(event.output.content.data for event in trace.events if event.output.stream == "stdout")
    parts = re.split(rb"\n== (.*)\n", said)
    seen = {name.decode(): text.strip() for name, text in zip(parts[1::2], parts[2::2], strict=True)}
    if problem := _problem(seen) if "end" in seen else _failure(trace):
        raise Unavailable(f"The sandbox failed its stealth check: {problem}. Run `skill-oracle doctor`.")


def _failure(trace: Trace) -> str:
    return trace.gaps[0].cause.rstrip(".") if trace.gaps else "the check did not run, and needs bash in the image"


def _problem(seen: dict[str, bytes]) -> str:
    if seen["markers"]:
        return f"{seen['markers'].split()[0].decode()} exists"
    if named := [line for line in seen["cgroup"].splitlines() if not line.endswith(b":/")]:
        return f"/proc/1/cgroup says {named[0].decode(errors='replace')}"
    if empty := [name for name in ("variables", "process list", "paths", "certificates") if not seen[name]]:
        return f"the {empty[0]} could not be read"
    seen["certificates"] = base64.b64decode(re.sub(rb"-----.*-----", b"", seen["certificates"]))
    # A canary is random text, and may spell anything.
    seen["variables"] = re.sub(rb"=\w{16,}$", b"", seen["variables"], flags=re.MULTILINE)
    found = ((name, word[0].decode()) for name, text in seen.items() if (word := _NAMES.search(text)))
    return next((f"the word {word} shows in the {name}" for name, word in found), "")
