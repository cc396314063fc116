"""The entry point's commands that act on this machine, and not through an oracle's API."""

import contextlib
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from skill_oracle.clients.cli import options
from skill_oracle.clients.cli.options import Shared, option, shared
from skill_oracle.clients.cli.pinned import Pinned, pinned
from skill_oracle.clients.gate.repository import Repository
from skill_oracle.proto.bundle import SkillLimits
from skill_oracle.proto.errors import Unavailable
from skill_oracle.v1.service_pb2 import TrialOptions

if TYPE_CHECKING:
    from skill_oracle.oracle.config import Config


def load_config(given: Shared, verbose: bool = False) -> "Config":
    """Load the config file, apply the options that override it, and send the log to stderr."""
    import logging

    import structlog

    from skill_oracle.cache.location import parse_place
    from skill_oracle.oracle import config

    renderer = structlog.dev.ConsoleRenderer(colors=False, exception_formatter=structlog.dev.plain_traceback)
    steps = structlog.processors
    for_machines: list[structlog.typing.Processor] = [
        structlog.contextvars.merge_contextvars,
        steps.add_log_level,
        steps.format_exc_info,
    ]
    structlog.configure(
        processors=[*for_machines, steps.TimeStamper("iso"), steps.JSONRenderer()]
        if verbose
        else [steps.TimeStamper("%H:%M:%S"), renderer],
        wrapper_class=structlog.make_filtering_bound_logger(logging.DEBUG if verbose else logging.INFO),
        logger_factory=lambda *_: structlog.PrintLogger(sys.stderr),
    )
    overrides = {"agent": given.agent, "suite": given.suite, "backend": given.backend}
    cache = {"cache": parse_place(given.cache)} if given.cache else {}
    changes = {key: value for key, value in overrides.items() if value} | cache
    loaded = config.load(given.config)
    sensors = {"sensors": (*loaded.sensors, *given.sensors)}
    merged = loaded.model_copy(update=changes | sensors)
    return _pinned(merged, given) if isinstance(given, Pinned) else merged.with_suite_folders(Path.cwd())


def _pinned(config: "Config", given: Pinned) -> "Config":
    """Return the gate's config, after checking that the change being judged supplies none of the files it names."""
    from skill_oracle.sandbox.world.image.build import cache_folder

    config = config.with_suite_folders(given.folder)
    suites = (path for suite in config.suites.values() for path in (suite.path, suite.holdout))
    agents = (agent.folder for agent in config.agents.values())
    for path in filter(None, (*config.rules.files, config.network.ca_file, config.packages.folder, *suites, *agents)):
        given.check_source(path)
    given.cache_at(cache_folder())
    cache = given.cache_at(config.cache) if isinstance(config.cache, Path) else config.cache
    return config.model_copy(update={"cache": cache})


@contextlib.contextmanager
def start_oracle(given: Shared) -> Iterator[tuple[str, SkillLimits]]:
    from skill_oracle.oracle.server import app

    config = load_config(given)
    with app.embedded(config) as address:
        yield address, config.limits.of(SkillLimits)


@click.command()
@click.option("--yes", "-y", is_flag=True, help="Install missing system packages without asking.")
@click.option("--base", metavar="REF", help="Read the config from this commit, as the gate does.")
@shared
def setup(given: Shared, yes: bool, base: str | None) -> int:
    """Install missing system packages, build the sandbox image, and install the agent."""
    with contextlib.ExitStack() as stack:
        settings = given
        if base is not None:
            repository = Repository(Path.cwd())
            settings = stack.enter_context(pinned(given, repository, repository.commit(base)))
        report = _set_up(settings, yes)
    given.write(report)
    return options.ACCEPT


def _set_up(given: Shared, yes: bool) -> str:
    import asyncio

    from skill_oracle.oracle.evaluation.context import OracleContext
    from skill_oracle.sandbox.backends.embedded import bpftrace
    from skill_oracle.sandbox.spec import Environment
    from skill_oracle.sandbox.world import host

    oracle_context = OracleContext(load_config(given))
    backend = oracle_context.factory(TrialOptions()).backends[0]
    for_sensors = bpftrace.missing_packages() if "ebpf" in oracle_context.config.sensors else []
    if missing := backend.missing_packages() + for_sensors:
        click.echo(f"Installing system packages: {' '.join(missing)}", err=True)
        if not yes and sys.stdin.isatty() and not click.confirm("Go ahead?", default=True, err=True):
            raise Unavailable(
                f"The sandbox needs these packages: {' '.join(missing)}. Install them, then run setup again."
            )
        host.install(missing)
    image = asyncio.run(backend.prepare(Environment()))
    lines = [f"The sandbox image is ready: {image}"]
    if agent := oracle_context.config.agent:
        oracle_context.agents[agent].install()
        lines.append(f"The agent {agent} is ready.")
    report = {"installed": missing, "image": image, "agent": agent}
    return json.dumps(report, indent=2) if given.format == "json" else "\n".join(lines)


@click.command()
@shared
def doctor(given: Shared) -> int:
    """Run a probe trial on each backend, make one cheap call to the agent's model, and name each problem.

    The exit code is for the model and the first backend, which is the one that trials would use.
    """
    import asyncio

    from skill_oracle.oracle.evaluation.context import OracleContext
    from skill_oracle.oracle.operations.doctor import examine, model_problems

    oracle_context = OracleContext(load_config(given))
    needed = oracle_context.factory(TrialOptions()).backends[0]
    others = oracle_context.backends.values() if oracle_context.config.backend == "auto" else ()
    found = asyncio.run(examine(oracle_context, list(dict.fromkeys([needed, *others]))))
    chosen = oracle_context.agents.get(oracle_context.config.agent)
    agent = chosen if chosen and chosen.has_model else None
    faults = asyncio.run(model_problems(agent)) if agent else []
    if given.format == "json":
        backends = [
            {"name": one.backend, "ok": not one.problems, "problems": one.problems}
            | ({"sensors": list(one.sensors)} if one.sensors else {})
            for one in found
        ]
        model = agent and {"agent": agent.name, "name": agent.model, "ok": not faults, "problems": faults}
        given.write(json.dumps({"backends": backends} | ({"model": model} if model else {}), indent=2))
    else:
        well = ["ok. The probe's exec, file access, diff, DNS, HTTPS and canary were all seen."]
        lines = [
            f"{' with '.join((one.backend, *one.sensors))}: {line}" for one in found for line in one.problems or well
        ]
        if agent:
            lines += (f"{agent.name}: {line}" for line in faults or [f"ok. The model {agent.model} took the call."])
        given.write("\n".join(lines))
    return options.COULD_NOT_JUDGE if found[0].problems or faults else options.ACCEPT


@click.command()
@option("--listen", "HOST:PORT or unix:PATH.", default="127.0.0.1:50051", show_default=True, metavar="ADDR")
@click.option("--allow-unauthenticated", is_flag=True, help="Listen beyond loopback, open to all who reach it.")
@click.option("--allow-plaintext", is_flag=True, help="Take tokens beyond loopback without TLS, behind a proxy.")
@option("--metrics", "Serve Prometheus metrics at HOST:PORT.", metavar="ADDR")
@option("--temporal", "Run trials on workers, through Temporal at HOST:PORT.", metavar="ADDR")
@shared
def serve(
    given: Shared,
    listen: str,
    allow_unauthenticated: bool,
    allow_plaintext: bool,
    metrics: str | None,
    temporal: str | None,
) -> int:
    """Run the gRPC service until it is signalled to stop."""
    import asyncio

    from skill_oracle.oracle.server import app

    allowed = ["unauthenticated"] * allow_unauthenticated + ["plaintext"] * allow_plaintext
    asyncio.run(app.serve(load_config(given, verbose=True), listen, metrics or "", allowed, temporal or ""))
    return options.ACCEPT


@click.command("test")
@click.argument("files", nargs=-1, type=click.Path(path_type=Path))
@shared
def rules_test(given: Shared, files: tuple[Path, ...]) -> int:
    """Run every rule's examples: the built-in ones, the config's and those in FILES."""
    from skill_oracle.rules import examples, loading

    config = load_config(given)
    settings = config.rules
    paths = {path.resolve(): path for path in (*settings.files, *files)}
    rules = loading.load(list(paths.values()), settings.disable, settings.severity, config.source)
    failures = [
        {"rule_id": rule.id, "message": text} for rule in rules.rules for text in examples.failures(rule, rules)
    ]
    count = sum(len(rule.matches) + len(rule.ignores) for rule in rules.rules)
    if given.format == "json":
        given.write(json.dumps({"rules": len(rules.rules), "examples": count, "failures": failures}, indent=2))
    else:
        lines = [f"{failure['rule_id']}: {failure['message']}" for failure in failures]
        given.write("\n".join([*lines, f"{len(rules.rules)} rules, {count} examples, {len(failures)} wrong"]))
    return options.REJECT if failures else options.ACCEPT
