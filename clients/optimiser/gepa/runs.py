"""gepa's two entry points, under a constraint."""

import contextlib
import copy
from collections.abc import Callable
from typing import Any

import gepa.api
import gepa.optimize_anything as anything
from gepa.core.result import GEPAResult

from skill_oracle.clients.optimiser.budget import OutOfTrials
from skill_oracle.clients.optimiser.constraint import Constraint
from skill_oracle.clients.optimiser.gepa.guard import AnythingGuard, Escape, Guard
from skill_oracle.clients.optimiser.gepa.results import screened
from skill_oracle.clients.optimiser.gepa.scoring import Rollouts, WithFeedback, dropping_unexercised
from skill_oracle.clients.optimiser.mutants import Mutant
from skill_oracle.proto.errors import BadInput

Render = Callable[[Any], Mutant] | None


def optimize(constraint: Constraint, render: Render, finalists_only: bool, given: dict[str, Any]) -> Any:
    _check_raising(given.get("raise_on_exception", True))
    guard = Guard(constraint, given.get("seed_candidate"), render, finalists_only)
    guard.selection = given.get("selection_strategy") or guard.selection
    if (adapter := given.get("adapter")) is None:
        adapter = Rollouts(guard)
        given.setdefault("trainset", constraint.tasks)
    given |= {
        "adapter": WithFeedback(adapter, guard),
        "selection_strategy": guard,
        "callbacks": [guard, *(given.get("callbacks") or ())],
    }
    return _run(guard, lambda: gepa.api.optimize(**given), given.get("run_dir"), given.get("seed", 0))


def optimize_anything(constraint: Constraint, render: Render, finalists_only: bool, given: dict[str, Any]) -> Any:
    config = given["config"] = copy.copy(given.get("config") or anything.GEPAConfig())
    engine = config.engine = copy.copy(config.engine)
    _check_raising(engine.raise_on_exception)
    if config.refiner:
        raise BadInput(
            "gepa's refiner scores a candidate by rewrites that the oracle never sees. Leave config.refiner out."
        )
    guard = AnythingGuard(constraint, given.get("seed_candidate"), render, finalists_only)
    guard.selection = engine.selection_strategy or guard.selection
    engine.selection_strategy = guard
    config.callbacks = [guard, *(config.callbacks or ())]
    if given.get("evaluator"):
        given["evaluator"] = dropping_unexercised(given["evaluator"], guard)
    elif not given.get("batch_evaluator"):
        given["batch_evaluator"] = Rollouts(guard).pairs
        given["dataset"] = given.get("dataset") or constraint.tasks
    return _run(guard, lambda: anything.optimize_anything(**given), engine.run_dir, engine.seed)


def _check_raising(raise_on_exception: bool) -> None:
    if not raise_on_exception:
        raise BadInput("With raise_on_exception=False, gepa would turn the oracle's errors into scores. Leave it on.")


def _run(guard: Guard, search: Callable[[], Any], run_dir: str | None, seed: int) -> Any:
    try:
        with guard.constraint._sparing_a_verdict() if guard.finalists_only else contextlib.nullcontext():
            try:
                result = search()
            except Escape as escape:
                raise escape.__cause__ or escape from None
    except OutOfTrials:
        if guard.state is None:
            raise
        key = next(iter(guard.state.program_candidates[0])) if guard.is_text else None
        result = GEPAResult.from_state(guard.state, run_dir=run_dir, seed=seed, str_candidate_key=key)
    return screened(result, guard)
