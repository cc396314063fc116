"""The `permissions` commands, which turn stored trials into a declaration or into another sandbox's policy."""

import json
import posixpath
import re
from collections.abc import Sequence
from typing import Any

import click
from google.protobuf import json_format

from skill_oracle.clients.cli import catalog, options
from skill_oracle.clients.cli.options import Shared, shared
from skill_oracle.clients.cli.skill_arguments import skill_source
from skill_oracle.clients.connection import Services
from skill_oracle.clients.gate.evaluate import printable
from skill_oracle.clients.reports import declaration
from skill_oracle.clients.reports.text import counted, escape_json
from skill_oracle.clients.requests import Uploads
from skill_oracle.proto.bundle import SkillLimits
from skill_oracle.proto.errors import BadInput
from skill_oracle.v1.service_pb2 import SuggestPermissionsRequest, SuggestPermissionsResponse

_JSON: dict[str, Any] = {"preserving_proto_field_name": True, "always_print_fields_with_no_presence": True}


@click.group()
def permissions() -> None:
    """Work out the least that a skill needs, from its stored trials."""


def _ask(given: Shared, services: Services, limits: SkillLimits | None, skill: str) -> SuggestPermissionsResponse:
    uploads = Uploads()
    run = uploads.run(skill_source(skill, limits), **given.trial_options())
    while True:
        with uploads.attempt(services.address):
            return services.oracle.SuggestPermissions(SuggestPermissionsRequest(skill=run.skill, options=run.options))


def _ask_about_one(given: Shared, skill: str) -> SuggestPermissionsResponse:
    with given.services() as (services, limits):
        return _ask(given, services, limits, skill)


def _suggest_for_each(given: Shared, skills: Sequence[str]) -> int:
    """A skill that has no suggestion does not stop the others. It is usual, as prose alone has no trial."""
    rows, documents = [], []
    with given.services() as (services, limits):
        for skill in skills:
            row: dict[str, object] = {"folder": printable(skill), "suggestion": None, "error": ""}
            try:
                found = _ask(given, services, limits, skill)
                row["suggestion"] = json_format.MessageToDict(found, **_JSON)
                lines = [declaration.render(found)]
            except BadInput as error:
                row["error"] = printable(str(error))
                lines = declaration.comments(printable(str(error)).split("\n"))
            rows.append(row)
            documents.append("\n".join(["---", *declaration.comments([printable(skill)]), *lines]))
    given.write(escape_json(json.dumps({"skills": rows}, indent=2)) if given.format == "json" else "\n".join(documents))
    suggested = sum(not row["error"] for row in rows)
    click.echo(f"There is a suggestion for {suggested} of {counted(len(rows), 'skill')}.", err=True)
    return options.ACCEPT if suggested else options.BAD_INPUT


@permissions.command()
@click.argument("places", metavar="SKILL|DIR...", nargs=-1, required=True)
@shared
def suggest(given: Shared, places: tuple[str, ...]) -> int:
    """Print the smallest declaration that covers the clean stored trials, of one skill or of each in a catalog."""
    skills = catalog.skills_in(places)
    if len(places) > 1 or not (skills == [places[0]] or catalog.is_candidate(places[0])):
        return _suggest_for_each(given, skills)
    found = _ask_about_one(given, places[0])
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
    found = _ask_about_one(given, skill)
    policy, notes = openshell.policy(found, folder)
    comments = "\n".join(declaration.comments([*declaration.basis(found), *notes]))
    if given.format == "json":
        click.echo(comments, err=True)
        given.write(escape_json(json.dumps(policy, indent=2)))
    else:
        given.write(f"{comments}\n{yaml.safe_dump(policy, sort_keys=False)}")
    return options.ACCEPT
