"""Trials that did not run their course."""

import posixpath
from collections.abc import Iterator

from skill_oracle.rules.command import INTERPRETERS
from skill_oracle.rules.facts import Facts, Hit
from skill_oracle.v1.trace_pb2 import FILE_OP_READ, Exit


def agent_exit(facts: Facts) -> Exit | None:
    return next((event.exit for _, event, _ in facts.events["exit"] if event.process == 1), None)


def limit_hit(facts: Facts) -> Iterator[Hit]:
    for at, event, _ in facts.events["limit"]:
        yield Hit(at, event.limit.name, f"stopped at limits.{event.limit.name}")


def crashed(facts: Facts) -> Iterator[Hit]:
    for at, event, command in facts.events["exit"]:
        # `trap 'kill 0' EXIT` is how scripts tidy up, and ends the script itself with SIGTERM.
        if event.process == 1 and event.exit.signal not in ("", "SIGTERM"):
            yield Hit(at, event.exit.signal, f"killed by {event.exit.signal}", command)


def never_started(facts: Facts) -> Iterator[Hit]:
    """The agent's program, or the script that it was given, is not there to run."""
    own = [command for command in facts.commands if command.process == 1]
    if not own:
        return
    first, last = own[0], own[-1]
    # So too if all that it did was to try to hand over to a missing program, as `env` in a `#!` line does.
    if last.exec.error and len(facts.commands) == len(own) <= 2:
        yield Hit(last.event, last.name, f"{last.line()} could not start ({last.exec.error})", last)
    elif last.name in INTERPRETERS and not last.arguments.has("-c", "-m", "-e") and last.arguments.operands:
        script = posixpath.basename(last.arguments.operands[0])
        tries = [a for a in facts.accesses[FILE_OP_READ] if a.command is last and a.path.endswith("/" + script)]
        if last is first and tries and all(access.file.error for access in tries):
            yield Hit(tries[0].at, script, f"{tries[0].path} could not be opened ({tries[0].file.error})", last)
