"""The options that every command takes, and what a command does with them."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, TypeVar

import click
from google.protobuf import json_format
from google.protobuf.message import Message

from skill_oracle.clients.client import Client
from skill_oracle.proto.bundle import SkillLimits
from skill_oracle.proto.errors import BadInput

_Command = TypeVar("_Command", bound=Callable[..., Any])

ACCEPT, REJECT, BAD_INPUT, COULD_NOT_JUDGE = 0, 1, 2, 3


@dataclass(frozen=True)
class Shared:
    agent: str | None
    suite: str | None
    backend: str | None
    sensors: tuple[str, ...]
    server: str | None
    cache: str | None
    config: Path | None
    format: str
    output: Path | None

    @contextlib.contextmanager
    def client(self) -> Iterator[tuple[Client, SkillLimits | None]]:
        """A client, and the oracle's limits for a skill where they are known."""
        start: StartOracle = click.get_current_context().obj
        oracle = contextlib.nullcontext((self.server, None)) if self.server else start(self)
        with oracle as (address, limits), Client(address) as client:
            yield client, limits

    def show(self, message: Message, as_text: Callable[[bool], str]) -> None:
        """`as_text` is told whether it may use colour."""
        if self.format == "json":
            options: dict[str, Any] = {
                "preserving_proto_field_name": True,
                "always_print_fields_with_no_presence": True,
            }
            self.write(json_format.MessageToJson(message, **options))
        else:
            self.write(as_text(not self.output and sys.stdout.isatty() and "NO_COLOR" not in os.environ))

    def write(self, text: str) -> None:
        if not self.output:
            click.echo(text.rstrip("\n"), color=True)
            return
        try:
            self.output.write_text(text.rstrip("\n") + "\n", encoding="utf-8")
        except OSError as error:
            raise BadInput(f"{self.output} cannot be written: {error.strerror}. Name another --output.") from None


# Given by the entry point, since clients may not import the oracle.
StartOracle = Callable[[Shared], AbstractContextManager[tuple[str, SkillLimits]]]


def option(name: str, help: str, *names: str, **settings: Any) -> Callable[[_Command], _Command]:
    variable = "SKILL_ORACLE_" + name.removeprefix("--").replace("-", "_").upper()
    return click.option(name, *names, help=help, envvar=variable, show_envvar=True, **settings)


def _in_a_folder(_: click.Context, __: click.Parameter, path: Path | None) -> Path | None:
    """Found out now, and not after the trials."""
    if path and not path.absolute().parent.is_dir():
        raise click.BadParameter(f"the folder {path.parent} does not exist.")
    return path


_SHARED = (
    option(
        "--agent", "entrypoint, runbook, claude-code, codex, mini-swe-agent or one of the config's.", metavar="NAME"
    ),
    option("--suite", "The tasks to run: default, traps, one of the config's or a folder.", metavar="NAME|DIR"),
    option("--backend", "The sandbox: auto, embedded, docker or gvisor.", metavar="NAME"),
    option("--sensor", "A second witness: ebpf.", "sensors", multiple=True, metavar="NAME"),
    option("--server", "Ask this oracle, with its own rules, suites and config.", metavar="ADDR"),
    option("--cache", "Where evidence is kept.", metavar="PATH"),
    option("--config", "The config.  [default: skill-oracle.toml]", type=click.Path(path_type=Path), metavar="FILE"),
    option("--format", "How to print the result.", type=click.Choice(["text", "json"]), default="text"),
    option(
        "--output", "Write the result here.", type=click.Path(dir_okay=False, path_type=Path), callback=_in_a_folder
    ),
)


def shared(command: Callable[..., int]) -> Callable[..., int]:
    """Give a command the shared options, as its first argument. It returns its exit code."""

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> int:
        return command(Shared(**{field.name: arguments.pop(field.name) for field in fields(Shared)}), **arguments)

    for decorate in reversed(_SHARED):
        wrapper = decorate(wrapper)
    return wrapper
