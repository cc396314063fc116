"""The `cache` commands, which count, verify, prune, export and import stored evidence."""

from collections import deque
from pathlib import Path

import click

from skill_oracle.clients.cli import options, times
from skill_oracle.clients.cli.options import Shared, shared
from skill_oracle.clients.reports import stored
from skill_oracle.clients.reports.text import counted
from skill_oracle.proto import bundle
from skill_oracle.proto.errors import BadInput
from skill_oracle.v1 import cache_pb2 as pb
from skill_oracle.v1.skill_pb2 import Skill


@click.group()
def cache() -> None:
    """Count, verify, prune, export and import stored evidence."""


@cache.command()
@shared
def stats(given: Shared) -> int:
    """Count what is stored."""
    with given.services() as (services, _):
        found = services.cache.Stats(pb.StatsRequest())
    given.show(found, lambda _: stored.stats(found))
    return options.ACCEPT


@cache.command()
@shared
def verify(given: Shared) -> int:
    """Read all that is stored, and report any damage. Exits 3 if there is some."""
    with given.services() as (services, _):
        found = services.cache.Verify(pb.VerifyRequest())
    given.show(found, lambda _: stored.verified(found))
    return options.COULD_NOT_JUDGE if found.problem_count else options.ACCEPT


@cache.command()
@click.option("--before", type=times.Time(), required=True, help="A date in UTC, or an age such as 90d.")
@click.option("--dry-run", is_flag=True, help="Count the traces and verdicts, and remove nothing.")
@shared
def prune(given: Shared, before: int, dry_run: bool) -> int:
    """Remove old trials and verdicts. Every trial with a critical finding is kept."""
    with given.services() as (services, _):
        done = services.cache.Prune(pb.PruneRequest(before_unix_us=before, dry_run=dry_run))
    given.show(done, lambda _: stored.pruned(done, dry_run))
    return options.ACCEPT


@cache.command()
@click.argument("destination", type=click.Path(path_type=Path))
@click.option("--skill", metavar="DIGEST", help="Write only this skill, as a new folder.")
@shared
def export(given: Shared, destination: Path, skill: str | None) -> int:
    """Write all that is stored to one file."""
    from skill_oracle.clients import archive

    with given.services() as (services, _):
        records = (response.record for response in services.cache.Export(pb.ExportRequest(skill=skill or "")))
        if skill:
            _unpack(next(records).skill, destination)
        written = "the skill" if skill else counted(archive.write(destination, records), "record", ",")
        click.echo(f"Wrote {written}.", err=True)
    return options.ACCEPT


def _unpack(skill: Skill, folder: Path) -> None:
    bundle.validate(skill, bundle.SkillLimits(2**40, 2**40, 2**10, 2**40), "the oracle's skill")
    try:
        if folder.exists() and any(folder.iterdir()):
            raise BadInput(f"{folder} is not empty. Name a new folder.")
        for file in skill.files:
            (path := folder / file.path).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(file.content)
            path.chmod(0o755 if file.executable else 0o644)
    except OSError as error:
        raise BadInput(f"{error.filename} cannot be written: {error.strerror}.") from None


@cache.command("import")
@click.argument("source", type=click.Path(path_type=Path))
@shared
def import_(given: Shared, source: Path) -> int:
    """Add an export's evidence. It is trusted as this oracle's own."""
    from skill_oracle.clients import archive

    # Read the whole file before sending any of it. Part of a damaged export could lack the one trial that rejects.
    deque(archive.read(source), maxlen=0)
    with given.services() as (services, _):
        done = services.cache.Import(pb.ImportRequest(record=record) for record in archive.read(source))
    given.show(done, lambda _: stored.imported_records(done))
    return options.ACCEPT
