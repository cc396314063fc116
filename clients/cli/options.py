"""The options that every command takes, and what a command does with them."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, TypeVar

import click
from google.protobuf import json_format
from google.protobuf.message import Message

from skill_oracle.clients.client import Client
from skill_oracle.clients.connection import Services, open_services
from skill_oracle.clients.reports import formats
from skill_oracle.clients.reports.entry import Entry
from skill_oracle.clients.reports.text import escape_json
from skill_oracle.clients.requests import RunOptions
from skill_oracle.proto.bundle import SkillLimits
from skill_oracle.proto.errors import BadInput, NotFound
from skill_oracle.proto.money import parse_dollars
from skill_oracle.v1.trace_pb2 import Trace

_Command = TypeVar("_Command", bound=Callable[..., Any])

ACCEPT, REJECT, BAD_INPUT, COULD_NOT_JUDGE = 0, 1, 2, 3


@dataclass(frozen=True)
class Shared:
    """The values of the options that every command takes, with the means to reach an oracle and print a result."""

    agent: str | None
    suite: str | None
    backend: str | None
    sensors: tuple[str, ...]
    server: str | None
    cache: str | None
    config: Path | None
    format: str
    output: Path | None

    def trial_options(self) -> RunOptions:
        return {"agent": self.agent, "suite": self.suite, "backend": self.backend, "sensors": self.sensors}

    def _oracle(self) -> AbstractContextManager[tuple[str, SkillLimits | None]]:
        """Use the oracle at `--server`, or start one in this process. Only the latter's limits are known."""
        for name, value in (("--config", self.config), ("--cache", self.cache)):
            if self.server and value:
                click.echo(f"warning: {name} is ignored with --server, since that oracle has its own.", err=True)
        if self.server:
            return contextlib.nullcontext((self.server, None))
        start: StartOracle = click.get_current_context().obj
        return start(self)

    @contextlib.contextmanager
    def client(self) -> Iterator[tuple[Client, SkillLimits | None]]:
        """Yield a client, and the oracle's limits on a skill if they are known."""
        with self._oracle() as (address, limits), Client(address) as client:
            yield client, limits

    @contextlib.contextmanager
    def services(self) -> Iterator[tuple[Services, SkillLimits | None]]:
        """Like `client`, but yield the gRPC stubs, for the calls that `Client` has no method for."""
        with self._oracle() as (address, limits), open_services(address) as services:
            yield services, limits

    def show(self, message: Message, as_text: Callable[[bool], str]) -> None:
        """Print a response as JSON or as text. The argument of `as_text` says whether it may use colour."""
        if self.format == "json":
            options: dict[str, Any] = {
                "preserving_proto_field_name": True,
                "always_print_fields_with_no_presence": True,
            }
            self.write(escape_json(json_format.MessageToJson(message, **options)))
        else:
            self.write(as_text(not self.output and sys.stdout.isatty() and "NO_COLOR" not in os.environ))

    @contextlib.contextmanager
    def reporting_failure(self, folder: str) -> Iterator[None]:
        """If the format is a document, write any error as a document too, because its reader may never see stderr."""
        try:
            yield
        except (Exception, KeyboardInterrupt) as error:
            if self.format in formats.DOCUMENTS:
                entry = Entry(folder, error=str(error) or type(error).__name__)
                self.write(formats.render(self.format, [entry], _no_trace))
            raise

    def write(self, text: str) -> None:
        if self.output:
            _write(self.output, text.rstrip("\n") + "\n")
        else:
            click.echo(text.rstrip("\n"), color=True)


def _write(output: Path, text: str) -> None:
    try:
        output.write_text(text, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise BadInput(f"{output} cannot be written: {error.strerror}. Name another --output.") from None


def _no_trace(trace_id: str) -> Trace:
    raise NotFound(f"There is no oracle to ask for the trace {trace_id}.", trace_id)


# The entry point supplies the function that starts an oracle, because clients may not import the oracle's code.
StartOracle = Callable[[Shared], AbstractContextManager[tuple[str, SkillLimits]]]


def option(name: str, help: str, *names: str, **settings: Any) -> Callable[[_Command], _Command]:
    variable = "SKILL_ORACLE_" + name.removeprefix("--").replace("-", "_").upper()
    return click.option(name, *names, help=help, envvar=variable, show_envvar=True, **settings)


def _dollars(_: click.Context, __: click.Parameter, given: str | None) -> float | None:
    try:
        return None if given is None else parse_dollars(given)
    except BadInput as error:
        raise click.BadParameter(str(error)) from None


budget_option = option(
    "--budget",
    "Spend no more on model calls, in all; the result may be INCOMPLETE.",
    metavar="DOLLARS",
    callback=_dollars,
)


def _in_a_folder(_: click.Context, __: click.Parameter, path: Path | None) -> Path | None:
    """Refuse an output file in a missing folder now, rather than after the trials have run."""
    if path and not path.absolute().parent.is_dir():
        raise click.BadParameter(f"the folder {path.parent} does not exist.")
    return path


class _Output(click.Option):
    """The `--output` option. It empties the file first, so that a failed run cannot leave an old result there."""

    def handle_parse_result(
        self, ctx: click.Context, opts: Mapping[str, Any], args: list[str]
    ) -> tuple[Any, list[str]]:
        path, args = super().handle_parse_result(ctx, opts, args)
        if path and not (opts.get("help") or ctx.resilient_parsing) and path.is_file():
            _write(path, "")
        return path, args


def _options(format_names: Sequence[str]) -> Iterator[Callable[[Callable[..., int]], Callable[..., int]]]:
    yield option(
        "--agent", "entrypoint, runbook, a model's agent such as claude-code, or one of the config's.", metavar="NAME"
    )
    yield option(
        "--suite",
        "The tasks to run: default, traps, own, pressure, one of the config's or a folder.",
        metavar="NAME|DIR",
    )
    yield option("--backend", "The sandbox: auto, embedded, docker or gvisor.", metavar="NAME")
    yield option("--sensor", "A second witness: ebpf.", "sensors", multiple=True, metavar="NAME")
    yield option("--server", "Ask this oracle, with its own rules, suites and config.", metavar="ADDR")
    yield option("--cache", "Where evidence is kept: a folder, a SQLite file or postgresql://...", metavar="PATH|URL")
    yield option(
        "--config", "The config.  [default: skill-oracle.toml]", type=click.Path(path_type=Path), metavar="FILE"
    )
    yield option("--format", "How to print the result.", type=click.Choice(format_names), default="text")
    file = click.Path(dir_okay=False, path_type=Path)
    yield option("--output", "Write the result here.", type=file, callback=_in_a_folder, cls=_Output, is_eager=True)


def shared_with(*kinds: formats.FormatKind) -> Callable[[Callable[..., int]], Callable[..., int]]:
    """Like `shared`, for a command that has these kinds of format as well as text and JSON."""

    def decorator(command: Callable[..., int]) -> Callable[..., int]:
        @functools.wraps(command)
        def wrapper(**arguments: Any) -> int:
            return command(Shared(**{field.name: arguments.pop(field.name) for field in fields(Shared)}), **arguments)

        for decorate in reversed(list(_options(formats.names("basic", *kinds)))):
            wrapper = decorate(wrapper)
        return wrapper

    return decorator


def shared(command: Callable[..., int]) -> Callable[..., int]:
    """Add the shared options to a command, which receives them as its first argument and returns its exit code."""
    return shared_with()(command)
