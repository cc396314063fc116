"""The `--scan` and `--findings` options, which add static scanners' findings to a request."""

from collections.abc import Sequence
from pathlib import Path

import click

from skill_oracle.proto.errors import BadInput, Unavailable
from skill_oracle.v1 import verdict_pb2 as pb
from skill_oracle.v1.service_pb2 import PlanResponse, RunResponse

_MOST_BYTES = 16 * 2**20

REPORT_FILE = click.Path(dir_okay=False, path_type=Path)
findings_option = click.option(
    "--findings", multiple=True, type=REPORT_FILE, help="A static scanner's report of the skill."
)
scan_option = click.option(
    "--scan", multiple=True, metavar="NAME", help="Run a scanner: skillspector, cisco or agent-scan."
)


def request(scanners: Sequence[str], reports: Sequence[Path], baseline: Sequence[Path] = ()) -> pb.ScanRequest | None:
    if not (scanners or reports or baseline):
        return None
    return pb.ScanRequest(scanners=scanners, reports=map(_report, reports), baseline_reports=map(_report, baseline))


def _report(path: Path) -> pb.ScanReport:
    try:
        with path.open("rb") as file:
            # One byte over the limit is enough for the oracle to refuse the report as too long.
            return pb.ScanReport(name=str(path).encode(errors="replace").decode(), content=file.read(_MOST_BYTES + 1))
    except OSError as error:
        raise BadInput(f"{path} cannot be read: {error.strerror}. Name a scanner's report.") from None


def check_scanned(asked: pb.ScanRequest | None, response: pb.EvaluateResponse | RunResponse | PlanResponse) -> None:
    """Raise if a scan was requested and the response has none. An older oracle ignores fields that it does not know."""
    if asked and not response.HasField("scan"):
        raise Unavailable("The oracle ignored --scan and --findings. Upgrade it, or leave them out.")
