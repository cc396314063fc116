"""The `permissions` commands, which turn stored trials into a declaration or into another sandbox's policy."""

import json
import posixpath
import re

import click

from skill_oracle.clients.cli import options
from skill_oracle.clients.cli.options import Shared, shared
from skill_oracle.clients.cli.skill_arguments import skill_source
from skill_oracle.clients.reports import declaration
from skill_oracle.clients.reports.text import escape_json
from skill_oracle.clients.requests import Uploads
from skill_oracle.proto.errors import BadInput
from skill_oracle.v1.service_pb2 import SuggestPermissionsRequest, SuggestPermissionsResponse


@click.group()
def permissions() -> None:
    """Work out the least that a skill needs, from its stored trials."""


def _ask(given: Shared, skill: str) -> SuggestPermissionsResponse:
    with given.services() as (services, limits):
        uploads = Uploads()
        run = uploads.run(skill_source(skill, limits), **given.trial_options())
        while True:
            with uploads.attempt(services.address):
                return services.oracle.SuggestPermissions(
                    SuggestPermissionsRequest(skill=run.skill, options=run.options)
                )


@permissions.command()
@click.argument("skill")
@shared
def suggest(given: Shared, skill: str) -> int:
    """Print the smallest declaration that covers the clean stored trials."""
    found = _ask(given, skill)
    given.show(found, lambda _: declaration.render(found))
    return options.ACCEPT


@permissions.command()
@click.argument("skill")
@click.option("--as", type=click.Choice(["openshell"]), required=True, expose_value=False, help="The kind of policy.")
@click.option("--home", default="/sandbox", show_default=True, metavar="PATH", help="What ~ is in that sandbox.")
@shared
def export(given: Shared, skill: str, home: str) -> int:
    """Write the suggested allowances as another sandbox's policy."""
    import yaml

    from skill_oracle.clients.reports import openshell

    if not re.fullmatch(r"(/[^/*?]+)+", folder := posixpath.normpath(home)):
        raise BadInput(f"--home {home!r} is not a home folder. Give an absolute path, such as /sandbox.")
    found = _ask(given, skill)
    policy, notes = openshell.policy(found, folder)
    comments = "\n".join(declaration.comments([*declaration.basis(found), *notes]))
    if given.format == "json":
        click.echo(comments, err=True)
        given.write(escape_json(json.dumps(policy, indent=2)))
    else:
        given.write(f"{comments}\n{yaml.safe_dump(policy, sort_keys=False)}")
    return options.ACCEPT
