import asyncio

import pytest

from skill_oracle.proto.errors import Unavailable
from skill_oracle.sandbox.backends.embedded.backend import EmbeddedBackend
from skill_oracle.sandbox.spec import Environment, Step, TrialSpec


@pytest.mark.parametrize(
    ("giveaway", "complaint"),
    [
        ("touch /.dockerenv", "/.dockerenv exists"),
        ("mkdir /run/skill-oracle", "skill-oracle shows in the paths"),
        ("rm /usr/bin/bash", "did not run"),
    ],
)
def test_a_failed_check_is_an_error_and_no_trial_runs(giveaway, complaint):
    async def run():
        backend, task = EmbeddedBackend(), Environment("a", "a", setup=Step(giveaway, (), 60))
        try:
            return await backend.run(TrialSpec(("true",), environment=task), asyncio.Event())
        finally:
            await backend.close()

    with pytest.raises(Unavailable, match=complaint):
        asyncio.run(run())
