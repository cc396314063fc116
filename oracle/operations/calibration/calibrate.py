"""A whole calibration, from the request to the result."""

import asyncio
from collections.abc import Callable

from skill_oracle.oracle.evaluation import check_reasons, preflight, reasons
from skill_oracle.oracle.evaluation.context import OracleContext
from skill_oracle.oracle.operations.calibration.arms import CalibrationArms, plan_arms
from skill_oracle.oracle.operations.calibration.report import report
from skill_oracle.oracle.operations.estimation import Estimator
from skill_oracle.oracle.trials.model_check import ModelUnusable
from skill_oracle.v1.service_pb2 import CalibrateRequest, Calibration, Progress
from skill_oracle.v1.verdict_pb2 import Reason


async def calibrate(
    oracle_context: OracleContext, request: CalibrateRequest, on_progress: Callable[[Progress], None]
) -> Calibration:
    arms = await plan_arms(oracle_context, request)
    most = request.evaluation.max_trials if request.evaluation.HasField("max_trials") else None
    if request.dry_run:
        await arms.load()
    stops = [] if request.dry_run else await _run(arms, most, on_progress)
    result = await asyncio.to_thread(report, arms)
    result.reasons.extend(stops)
    await asyncio.to_thread(_add_remaining, result, arms, request.dry_run)
    return result


async def _run(arms: CalibrationArms, most: int | None, on_progress: Callable[[Progress], None]) -> list[Reason]:
    """Run the trials that are not stored, and return why any of them was left out."""
    baseline = arms.sets["baseline"]
    try:
        if most != 0:
            await preflight.check_model_early(arms.sets["candidate"])
        on_progress(Progress(stage="sandbox"))
        if ruling := await preflight.prepare(arms.sets["candidate"], on_progress=on_progress):
            return list(check_reasons.explain_all(ruling.causes, baseline.resolved))
        await arms.load()
        await arms.run(most, on_progress)
    except ModelUnusable as error:
        return [reasons.model_unusable(error)]
    return [reasons.out_of_budget((), baseline.spending.refusal)] if arms.missing() else []


def _add_remaining(result: Calibration, arms: CalibrationArms, with_assumptions: bool) -> None:
    missing, estimator = arms.missing(), Estimator(arms.sets["baseline"])
    result.remaining.CopyFrom(estimator.estimate(arms.sets["baseline"].resolved.policy, missing, ()).clean)
    if missing and with_assumptions:
        result.assumptions.extend(estimator.assumptions())
        result.cost.unpriced_models[:] = sorted({*result.cost.unpriced_models, *estimator.unpriced_models()})
