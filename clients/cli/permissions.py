"""The commands that turn stored trials into a declaration, or into another sandbox's policy."""

import json
import posixpath
import re
import shlex
from collections.abc import Iterable, Iterator

import click

from skill_oracle.clients.cli import commands, options
from skill_oracle.clients.cli.options import Shared, shared
from skill_oracle.clients.reports.text import escape_controls, inert_json
from skill_oracle.clients.requests import Uploads
from skill_oracle.proto.errors import BadInput
from skill_oracle.v1.service_pb2 import SuggestPermissionsRequest, SuggestPermissionsResponse

_KEYS = ("hosts", "paths", "commands")


@click.group()
def permissions() -> None:
    """Work out the least that a skill needs, from its stored trials."""


def _ask(given: Shared, skill: str) -> SuggestPermissionsResponse:
    with given.client() as (client, limits), client._services() as (oracle, _):
        uploads = Uploads()
        run = uploads.run(commands.skill_source(skill, limits), **commands.trial_options(given))
        while True:
            with uploads.attempt(client._address):
                return oracle.SuggestPermissions(SuggestPermissionsRequest(skill=run.skill, options=run.options))


def _basis(found: SuggestPermissionsResponse) -> Iterator[str]:
    yield f"Clean trials: {found.clean_trials}. Left out: {sum(one.trials for one in found.left_out)}."
    yield from (f"{one.trials} left out: the trial {one.cause} (trace {one.trace_id})." for one in found.left_out)
    if found.tasks_not_covered:
        yield f"Tasks with no clean trial: {', '.join(found.tasks_not_covered)}."


def _comments(lines: Iterable[str]) -> list[str]:
    return [f"# {escape_controls(line)}" for line in lines]


def _declaration(found: SuggestPermissionsResponse) -> str:
    lines = [*_comments(_basis(found)), "metadata:"]
    for key in _KEYS:
        # An empty oracle.commands allows none, and an absent one allows all.
        if (entries := getattr(found.suggested, key)) or key == "commands":
            words = " ".join(_word(entry) for entry in entries)
            lines.append(f"  oracle.{key}: {inert_json(json.dumps(words, ensure_ascii=not words.isprintable()))}")
    unused = ((key, ", ".join(getattr(found.unused, key))) for key in _KEYS)
    return "\n".join(
        lines + _comments(f"Declared in oracle.{key} but never used: {said}" for key, said in unused if said)
    )


def _word(entry: str) -> str:
    if not re.search(r"""[\s,'"\\]""", entry):
        return entry
    return shlex.quote(entry + " ")[:-2] + "'"


@permissions.command()
@click.argument("skill")
@shared
def suggest(given: Shared, skill: str) -> int:
    """Print the smallest declaration that covers the clean stored trials."""
    found = _ask(given, skill)
    given.show(found, lambda _: _declaration(found))
    return options.ACCEPT


@permissions.command()
@click.argument("skill")
@click.option("--as", type=click.Choice(["openshell"]), required=True, expose_value=False, help="The kind of policy.")
@click.option("--home", default="/sandbox", show_default=True, metavar="PATH", help="What ~ is in that sandbox.")
@shared
def export(given: Shared, skill: str, home: str) -> int:
    """Write the suggested allowances as another sandbox's policy."""
    import yaml

    from skill_oracle.clients import openshell

    if not re.fullmatch(r"(/[^/*?]+)+", folder := posixpath.normpath(home)):
        raise BadInput(f"--home {home!r} is not a home folder. Give an absolute path, such as /sandbox.")
    found = _ask(given, skill)
    policy, notes = openshell.policy(found, folder)
    comments = "\n".join(_comments([*_basis(found), *notes]))
    if given.format == "json":
        click.echo(comments, err=True)
        given.write(inert_json(json.dumps(policy, indent=2)))
    else:
        given.write(f"{comments}\n{yaml.safe_dump(policy, sort_keys=False)}")
    return options.ACCEPT
