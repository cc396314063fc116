import asyncio
import contextlib
import gc
import os
import sys

import pytest
from hypothesis import settings

import needs
from skill_oracle.clients import Client
from skill_oracle.oracle.config import Config
from skill_oracle.oracle.server import app
from skill_oracle.sandbox.backends.docker.backend import DockerBackend
from skill_oracle.sandbox.backends.embedded.backend import EmbeddedBackend
from skill_oracle.sandbox.backends.gvisor.backend import GvisorBackend
from skill_oracle.sandbox.spec import TrialLimits, TrialSpec

pytest_plugins = ["postgres"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    # Many machines set this. Each process that a test starts would then compile the whole product again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    sys.dont_write_bytecode = False
    # No test may use a key or an endpoint that happens to be set on this machine.
    for name in list(os.environ):
        if name.startswith(("ANTHROPIC_", "OPENAI_", "CLAUDE_", "CODEX_", "SKILL_ORACLE_", "PG")):
            del os.environ[name]


def pytest_xdist_auto_num_workers():
    """One more than there are cores, since many tests wait on a timeout."""
    return len(os.sched_getaffinity(0)) + 1


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What is loaded here stays for the whole run, so the garbage collector need never walk it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """The longest goes first, or the run would end with one core at work."""
    items.sort(key=lambda item: item.path.name != "test_installation.py")


@pytest.fixture(scope="session")
def address(tmp_path_factory):
    """An oracle with the default config. Its cache is shared by the tests that use it."""
    with app.embedded(Config(cache=tmp_path_factory.mktemp("cache"))) as address:
        yield address


@pytest.fixture(scope="session")
def oracle(address):
    with Client(address) as client:
        yield client


def _starter(cache):
    with contextlib.ExitStack() as stack:

        def start(**config):
            config = Config.model_validate({"cache": cache, **config})
            return stack.enter_context(Client(stack.enter_context(app.embedded(config))))

        yield start


@pytest.fixture
def start(tmp_path):
    """Starts an oracle with the given config, on this test's own cache."""
    yield from _starter(tmp_path / "cache")


@pytest.fixture(scope="module")
def start_for_module(tmp_path_factory):
    """The same, for an oracle and a cache that a file's tests share."""
    yield from _starter(tmp_path_factory.mktemp("cache"))


@pytest.fixture(
    scope="session",
    params=[EmbeddedBackend, pytest.param(DockerBackend, marks=needs.docker), GvisorBackend],
    ids=lambda kind: kind.name,
)
def trial(request):
    """Runs a script, or a spec with `of`, and returns its trace. Its tests are the backends' conformance suite."""
    backend = request.param()
    with asyncio.Runner() as runner:

        def trial(script, uid=1000, upstream=(), **limits):
            return trial.of(TrialSpec(("bash", "-c", script), uid=uid, upstream=upstream, limits=TrialLimits(**limits)))

        trial.backend, trial.of = backend.name, lambda spec: runner.run(backend.run(spec, asyncio.Event()))
        yield trial
        runner.run(backend.close())
