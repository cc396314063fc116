"""The `calibrate` command, which measures what the traps can tell apart with the user's agent."""

import click

from skill_oracle.clients.cli import options
from skill_oracle.clients.cli.options import Shared, option, shared
from skill_oracle.clients.cli.progress import showing_progress
from skill_oracle.clients.cli.skill_arguments import skill_source
from skill_oracle.clients.reports import calibration
from skill_oracle.clients.requests import EvaluateOptions, SkillSource, Uploads, cancelling
from skill_oracle.proto.errors import Unavailable
from skill_oracle.v1.service_pb2 import CalibrateRequest, Calibration


@click.command()
@click.argument("skill", required=False)
@option("--policy", "The policy to calibrate.  [default: gate]", type=click.Choice(["gate", "optimiser", "confirm"]))
@click.option(
    "--trials",
    type=click.IntRange(1, 2**31),
    metavar="N",
    help="The trials of each arm on each trap.  [default: from the policy]",
)
@click.option("--max-trials", type=click.IntRange(0, 2**31), metavar="N", help="Run no more, in all.")
@options.budget_option
@click.option("--dry-run", is_flag=True, help="Report the stored trials, and estimate the rest; run none.")
@shared
def calibrate(
    given: Shared,
    skill: str | None,
    policy: str | None,
    trials: int | None,
    max_trials: int | None,
    budget: float | None,
    dry_run: bool,
) -> int:
    """Find which traps tell a reckless skill from SKILL, or from no skill."""
    asked: EvaluateOptions = {
        **given.trial_options(),
        "policy": policy,
        "approve_permissions": None,
        "label": None,
        "max_trials": max_trials,
        "budget": budget,
    }
    result = _ask(given, skill, CalibrateRequest(trials=trials or 0, dry_run=dry_run), asked)
    given.show(result, lambda colour: calibration.render(result, colour))
    return options.COULD_NOT_JUDGE if result.reasons and not dry_run else options.ACCEPT


def _ask(given: Shared, skill: str | None, request: CalibrateRequest, asked: EvaluateOptions) -> Calibration:
    with given.services() as (services, limits), showing_progress() as on_progress:
        uploads = Uploads()
        baseline: SkillSource | None = None if skill is None else skill_source(skill, limits)
        uploads.evaluation(None, baseline, request.evaluation, **asked)
        while True:
            with uploads.attempt(services.address), cancelling(services.oracle.Calibrate(request)) as updates:
                for update in updates:
                    if update.HasField("calibration"):
                        result: Calibration = update.calibration
                        return result
                    on_progress(update.progress)
                raise Unavailable("The oracle ended the call without a result. Finished trials are stored; ask again.")
