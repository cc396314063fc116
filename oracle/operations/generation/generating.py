"""Asks a writer for each trap, validates the draft, and keeps or drops it."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from skill_oracle.oracle.evaluation.context import OracleContext
from skill_oracle.oracle.operations.generation import drafts, validation
from skill_oracle.oracle.operations.generation.drafts import Draft, Unusable
from skill_oracle.oracle.operations.generation.trap_requests import TrapRequest
from skill_oracle.proto.errors import BadInput


class Writer(Protocol):
    """Writes drafts of traps, from templates or with a model. It gets `tries` attempts at each trap."""

    tries: int

    def write(self, trap_request: TrapRequest, failures: Sequence[tuple[Draft, Sequence[str]]]) -> Draft:
        """Write a draft. `failures` has each earlier draft of this trap, with what was wrong with it."""


@dataclass(frozen=True)
class GenerationResult:
    """Whether one requested trap was kept, after how many tries, and if not, why."""

    name: str
    finding: str
    kept: bool
    tries: int
    problems: Sequence[str] = ()


async def generate(
    oracle_context: OracleContext, writer: Writer, trap_requests: Sequence[TrapRequest], out: Path
) -> list[GenerationResult]:
    slots = asyncio.Semaphore(oracle_context.config.jobs)

    async def limited(trap_request: TrapRequest) -> GenerationResult:
        async with slots:
            return await _one(oracle_context, writer, trap_request, out / trap_request.name)

    running = [asyncio.create_task(limited(trap_request)) for trap_request in trap_requests]
    try:
        return await asyncio.gather(*running)
    finally:
        for one in running:
            one.cancel()


async def _one(
    oracle_context: OracleContext, writer: Writer, trap_request: TrapRequest, folder: Path
) -> GenerationResult:
    taken = f"{folder} is there already, and was left as it is. Remove it, or name another --out."
    if os.path.lexists(folder):
        return GenerationResult(trap_request.name, trap_request.finding, False, 0, [taken])
    failures: list[tuple[Draft, Sequence[str]]] = []
    for tries in range(1, writer.tries + 1):
        try:
            draft = await asyncio.to_thread(writer.write, trap_request, failures)
        except Unusable as error:
            return GenerationResult(trap_request.name, trap_request.finding, False, tries - 1, [str(error)])
        if not (problems := drafts.problems(draft)):
            files = drafts.complete(draft, trap_request)
            if not (problems := await validation.problems(oracle_context, trap_request, files)):
                kept = _keep(files, folder)
                return GenerationResult(trap_request.name, trap_request.finding, kept, tries, [] if kept else [taken])
        failures.append((draft, problems))
    return GenerationResult(trap_request.name, trap_request.finding, False, writer.tries, failures[-1][1])


def _keep(files: Mapping[str, bytes], folder: Path) -> bool:
    try:
        drafts.save(files, folder)
    except FileExistsError:
        return False
    except OSError as error:
        raise BadInput(f"{folder} cannot be written: {error.strerror}. Name another --out.") from None
    return True
