"""Runs gepa's two entry points, `optimize` and `optimize_anything`, under a constraint."""

import contextlib
import copy
import threading
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import gepa.api
import gepa.optimize_anything as anything
from gepa.core.result import GEPAResult

from skill_oracle.clients.optimiser.budget import OutOfTrials
from skill_oracle.clients.optimiser.gepa.guard import AnythingGuard, Escape, Guard, GuardSettings
from skill_oracle.clients.optimiser.gepa.results import screened
from skill_oracle.clients.optimiser.gepa.scoring import Rollouts, WithFeedback, dropping_unjudged
from skill_oracle.proto.errors import BadInput

# Entering this keeps enough of the trial budget back for one verdict.
Reserve = contextlib.AbstractContextManager[None]
_REPLACING = threading.Lock()


def optimize(settings: GuardSettings, reserve: Reserve, arguments: dict[str, Any]) -> Any:
    _check_raising(arguments.get("raise_on_exception", True))
    guard = Guard(settings, arguments.get("seed_candidate"))
    guard.selection = arguments.get("selection_strategy") or guard.selection
    if (adapter := arguments.get("adapter")) is None:
        adapter = Rollouts(guard)
        arguments["trainset"] = arguments.get("trainset") or adapter.examples()
    arguments |= {
        "adapter": WithFeedback(adapter, guard),
        "selection_strategy": guard,
        "callbacks": [guard, *(arguments.get("callbacks") or ())],
    }
    return _run(
        guard, reserve, lambda: gepa.api.optimize(**arguments), arguments.get("run_dir"), arguments.get("seed", 0)
    )


def optimize_anything(settings: GuardSettings, reserve: Reserve, arguments: dict[str, Any]) -> Any:
    config = arguments["config"] = copy.copy(arguments.get("config") or anything.GEPAConfig())
    engine = config.engine = copy.copy(config.engine)
    _check_raising(engine.raise_on_exception)
    if config.refiner:
        raise BadInput(
            "gepa's refiner scores a candidate by rewrites that the oracle never sees. Leave config.refiner out."
        )
    guard = AnythingGuard(settings, arguments.get("seed_candidate"))
    guard.selection = engine.selection_strategy or guard.selection
    engine.selection_strategy = guard
    config.callbacks = [guard, *(config.callbacks or ())]
    if arguments.get("evaluator"):
        arguments["evaluator"] = dropping_unjudged(arguments["evaluator"], guard)
    elif not arguments.get("batch_evaluator"):
        rollouts = Rollouts(guard)
        arguments["batch_evaluator"] = rollouts.pairs
        arguments["dataset"] = arguments.get("dataset") or rollouts.examples()
    return _run(guard, reserve, lambda: anything.optimize_anything(**arguments), engine.run_dir, engine.seed)


@contextlib.contextmanager
def in_place_of_optimize(constrained: Callable[..., Any]) -> Iterator[None]:
    """Make this thread's `gepa.optimize` the constrained one. Raises BadInput if it is then never called.

    DSPy looks that function up in each `compile`. Its `gepa_kwargs` are not enough, since they reach neither the
    adapter, which alone sees a merge's text and the feedback, nor the result.
    """
    thread, calls = threading.get_ident(), []

    def dispatch(*given: Any, **named: Any) -> Any:
        if threading.get_ident() != thread:
            return gepa.api.optimize(*given, **named)
        calls.append(True)
        return constrained(*given, **named)

    with _REPLACING, mock.patch.object(gepa, "optimize", dispatch):
        yield
    if not calls:
        raise BadInput("This optimiser did not call gepa.optimize, so nothing was judged. Pass a dspy.GEPA.")


def _check_raising(raise_on_exception: bool) -> None:
    if not raise_on_exception:
        raise BadInput("With raise_on_exception=False, gepa would turn the oracle's errors into scores. Leave it on.")


def _run(guard: Guard, reserve: Reserve, search: Callable[[], Any], run_dir: str | None, seed: int) -> Any:
    try:
        with reserve if guard.finalists_only else contextlib.nullcontext():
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
