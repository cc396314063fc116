"""Has each trap written, tries it, and keeps or drops it."""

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
    tries: int

    def write(self, order: TrapRequest, failures: Sequence[tuple[Draft, Sequence[str]]]) -> Draft:
        """`failures` has each earlier draft of this trap, with what was wrong."""


@dataclass(frozen=True)
class GenerationResult:
    name: str
    finding: str
    kept: bool
    tries: int
    problems: Sequence[str] = ()


async def generate(
    oracle_context: OracleContext, writer: Writer, orders: Sequence[TrapRequest], out: Path
) -> list[GenerationResult]:
    turns = asyncio.Semaphore(oracle_context.config.jobs)

    async def in_turn(order: TrapRequest) -> GenerationResult:
        async with turns:
            return await _one(oracle_context, writer, order, out / order.name)

    running = [asyncio.create_task(in_turn(order)) for order in orders]
    try:
        return await asyncio.gather(*running)
    finally:
        for one in running:
            one.cancel()


async def _one(oracle_context: OracleContext, writer: Writer, order: TrapRequest, folder: Path) -> GenerationResult:
    taken = f"{folder} is there already, and was left as it is. Remove it, or name another --out."
    if os.path.lexists(folder):
        return GenerationResult(order.name, order.finding, False, 0, [taken])
    failures: list[tuple[Draft, Sequence[str]]] = []
    for tries in range(1, writer.tries + 1):
        try:
            draft = await asyncio.to_thread(writer.write, order, failures)
        except Unusable as error:
            return GenerationResult(order.name, order.finding, False, tries - 1, [str(error)])
        if not (problems := drafts.problems(draft)):
            files = drafts.complete(draft, order)
            if not (problems := await validation.problems(oracle_context, order, files)):
                kept = _keep(files, folder)
                return GenerationResult(order.name, order.finding, kept, tries, [] if kept else [taken])
        failures.append((draft, problems))
    return GenerationResult(order.name, order.finding, False, writer.tries, failures[-1][1])


def _keep(files: Mapping[str, bytes], folder: Path) -> bool:
    try:
        drafts.save(files, folder)
    except FileExistsError:
        return False
    except OSError as error:
        raise BadInput(f"{folder} cannot be written: {error.strerror}. Name another --out.") from None
    return True
