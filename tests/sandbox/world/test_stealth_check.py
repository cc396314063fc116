import asyncio
from pathlib import Path

import pytest

from skill_oracle.proto.errors import Unavailable
from skill_oracle.sandbox.backends.embedded.backend import EmbeddedBackend
from skill_oracle.sandbox.runner.pool import RunnerPool
from skill_oracle.sandbox.spec import Environment, Layer, SetupFailed, Step, TrialLimits, TrialSpec
from skill_oracle.sandbox.world import stealth_check


def with_set_up(script, **more):
    return TrialSpec(("true",), environment=Environment("a", script, setup=Step(script, (), 60)), **more)


def run_in_turn(*specs):
    async def run():
        backend = EmbeddedBackend()
        try:
            for spec in specs:
                await backend.run(spec, asyncio.Event())
        finally:
            await backend.close()

    asyncio.run(run())


@pytest.mark.parametrize(
    ("giveaway", "complaint"),
    [
        ("touch /.dockerenv", "/.dockerenv exists"),
        ("mkdir /run/skill-oracle", "skill-oracle shows in the paths"),
        ("rm /usr/bin/bash", "did not run"),
    ],
)
def test_a_failed_check_is_an_error_and_no_trial_runs(giveaway, complaint):
    with pytest.raises(Unavailable, match=complaint):
        run_in_turn(with_set_up(giveaway))


def test_a_later_tasks_set_up_is_checked_too():
    with pytest.raises(Unavailable, match=r"/\.dockerenv exists"):
        run_in_turn(TrialSpec(("true",)), with_set_up("touch /.dockerenv"))


def test_the_check_sets_a_task_up_within_the_trials_limits():
    with pytest.raises(SetupFailed, match="No space left"):
        run_in_turn(with_set_up("head -c 20M /dev/zero >/big", limits=TrialLimits(written_bytes=8 * 2**20)))


def test_each_set_up_and_each_layer_is_checked_once(monkeypatch):
    async def run_nothing(_, spec, *rest):
        return spec

    async def run(specs):
        pool = RunnerPool("")
        await asyncio.gather(*(pool.run(spec, asyncio.Event()) for spec in specs))

    checked = []
    monkeypatch.setattr(RunnerPool, "_run", run_nothing)
    monkeypatch.setattr(stealth_check, "verify", checked.append)
    layers = [TrialSpec(("true",), layer=Layer(name, Path(name))) for name in "ab"]
    distinct = [TrialSpec(("true",)), with_set_up("a"), with_set_up("b"), *layers]
    asyncio.run(run([*distinct, TrialSpec(("true",), environment=Environment("plain", "plain")), *distinct]))
    assert checked == list(map(stealth_check.probe, distinct))
