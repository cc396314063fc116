"""Runs a task's verifier with a network, and records in the trace what it sent and what it was refused.

The verifier is not traced, but it may run code that the trial left, so its traffic is treated as the trial's own.
"""

import dataclasses
import shlex
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import NamedTuple

from skill_oracle.sandbox.capture.canaries import random_text
from skill_oracle.sandbox.capture.recorder import Recorder
from skill_oracle.sandbox.proxy.messages import Attach
from skill_oracle.sandbox.spec import Step, TrialSpec
from skill_oracle.sandbox.world import seeds, services
from skill_oracle.v1 import trace_pb2 as pb

_MOST_HOSTS = 20
_REPLACING_SECONDS = 60
# A key's first characters often say what kind of key it is.
_KEPT_PREFIX = 4
# pip refuses to replace a package of Debian's, such as the sandbox image's pytest, for want of a list of its files.
# Given an empty list, it leaves them and installs its own version ahead of them.
_SHADOW_DEBIANS = """for package in /usr/lib/python3/dist-packages/*.dist-info; do
    [ ! -d "$package" ] || : >>"$package/RECORD"
done
"""


class VerifierNetwork(NamedTuple):
    """How the proxy is to serve a verifier, and the recorder that takes its reports."""

    recorder: Recorder
    attach: Attach
    # A bash script that runs as the trial's user meanwhile, in a container of its own on a copy of the trial's files.
    # It shares only the network with the verifier, so it can neither read the tests nor write the reward.
    services: str


RunStep = Callable[[Step, VerifierNetwork | None], Awaitable[pb.Verification]]


async def verify(spec: TrialSpec, verifier: Step, recorder: Recorder, run: RunStep) -> None:
    """Set the trace's verification. A canary that the verifier sends counts as the trial's, and so does a gap."""
    canaries = list(recorder.trace.canaries)
    if spec.verifier_upstream:
        # No sensor would see the verifier read a canary and encrypt it, so none is left on disk to be read.
        stand_ins = [(canary, _stand_in(canary)) for canary in canaries if canary.path]
        replacing = Step("\n".join(_replacing(stand_ins)), (), _REPLACING_SECONDS)
        if not (await run(replacing, None)).reward:
            return recorder.gap("The canaries could not be taken out of the verifier's reach.", retryable=True)
        canaries += (stand_in for _, stand_in in stand_ins)
    traffic = Recorder(canaries, spec.limits)
    outbound = dataclasses.replace(spec.outbound, registries=spec.verifier_registries)
    served = dataclasses.replace(spec, upstream=spec.verifier_upstream, outbound=outbound, model=None)
    attach = dataclasses.replace(Attach.of(served, traffic.trace), fixtures=(), has_decoys=False)
    left = services.left_running(recorder.trace, verifier)
    script = _SHADOW_DEBIANS * ("pypi" in outbound.registries) + services.WAIT * bool(left) + verifier.script
    env = {**seeds.verifier_network_variables(served), **verifier.env}
    network = VerifierNetwork(traffic, attach, services.script(left, canaries) if left else "")
    recorder.trace.verification.CopyFrom(await run(dataclasses.replace(verifier, script=script, env=env), network))
    recorder.trace.verification.restarted_services.extend(service.name for service in left)
    seen = traffic.finish()
    recorder.trace.verification.refused_hosts.extend(sorted(_refused_hosts(seen.events))[:_MOST_HOSTS])
    for event in seen.events:
        if event.HasField("sighting"):
            recorder.add(pb.Event(time_us=recorder.now(), sighting=event.sighting))
    for gap in seen.gaps:
        recorder.gap(f"While the verifier ran: {gap.cause}", retryable=gap.retryable)
    return None


def _stand_in(canary: pb.Canary) -> pb.Canary:
    value = canary.value[:_KEPT_PREFIX] + random_text(len(canary.value) - _KEPT_PREFIX)
    return pb.Canary(name=canary.name, value=value)


def _replacing(stand_ins: Iterable[tuple[pb.Canary, pb.Canary]]) -> Iterator[str]:
    """Yield a script that puts each stand-in in its canary's place, and leaves the rest of the file as it is."""
    yield "set -e"
    for canary, stand_in in stand_ins:
        old, new, path = canary.value, stand_in.value, shlex.quote(canary.path)
        # A key file's lines are wrapped, so the value may have a line break in it.
        if at := next((at for at in range(1, len(old)) if f"{old[:at]}\n{old[at:]}" in canary.file_text), 0):
            old, new = (f"{value[:at]}\n{value[at:]}" for value in (old, new))
        yield f"old={shlex.quote(old)} new={shlex.quote(new)} text="
        yield f"""[ -f {path} ] && IFS= read -rd '' text <{path} || true"""
        yield f"""if [[ $text == *"$old"* ]]; then printf %s "${{text//"$old"/"$new"}}" >{path}; fi"""
    yield "echo 1 >/logs/verifier/reward.txt"


def _refused_hosts(events: Iterable[pb.Event]) -> set[str]:
    """Return the hosts that got a connection, but no request that the cache or an upstream host answered."""
    contacted, served = set(), set()
    for event in events:
        if event.flow.destination.host:
            contacted.add(event.flow.destination.host)
        elif event.http.upstream or event.http.cached:
            served.add(event.http.destination.host)
    return contacted - served
