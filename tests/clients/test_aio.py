"""The asyncio client offers all that the blocking client does."""

import asyncio
import inspect

import pytest

from builders import manifest, write_files, write_skill
from skill_oracle.clients import AsyncClient, BadInput, Client, Unavailable, accepted
from skill_oracle.v1 import service_pb2 as pb


def public_methods(client):
    methods = inspect.getmembers(client, inspect.isfunction)
    return {name: inspect.signature(method).parameters for name, method in methods if not name.startswith("_")}


def ask(address, method, *arguments, **options):
    """Call a method of an AsyncClient. The responses of a stream are returned as a list."""

    async def call():
        async with AsyncClient(address) as client:
            result = getattr(client, method)(*arguments, **options)
            return await result if inspect.isawaitable(result) else [response async for response in result]

    return asyncio.run(call())


def test_both_clients_have_the_same_public_methods_and_parameters():
    assert "evaluate" in public_methods(Client)
    assert public_methods(AsyncClient) == public_methods(Client)


def test_a_rollout_uploads_its_skill_and_stores_its_trials(oracle, address, tmp_path):
    skill = write_skill(tmp_path / "skill", "echo async rollout")
    tasks = list(oracle.plan(write_skill(tmp_path / "other"), policy="optimiser").tasks)
    first = ask(address, "rollout", skill, tasks=tasks, number=1, policy="optimiser")
    again = oracle.rollout(skill, tasks=tasks, number=1, policy="optimiser")
    assert [rollout.task for rollout in first.rollouts] == tasks
    assert (first.trials_run, again.trials_run) == (len(tasks), 0)


def test_a_batch_answers_for_each_candidate_and_its_verdict_can_be_rescored(address, tmp_path):
    leaky = write_skill(tmp_path / "leaky", "echo async $GITHUB_TOKEN")
    invalid = write_files(tmp_path / "invalid", {"SKILL.md": manifest(hosts="not/a/host")})
    responses = ask(address, "batch", [tmp_path / "missing", leaky, invalid], policy="optimiser")
    missing, rejected, refused = sorted(responses, key=lambda response: response.index)
    assert [missing.label, rejected.label, refused.label] == [str(tmp_path / "missing"), str(leaky), str(invalid)]
    assert missing.failure.bad_input and refused.failure.bad_input
    assert rejected.verdict.reasons and not accepted(rejected.verdict)
    (rescored,) = ask(address, "rescore", pb.VerdictFilter(label=str(leaky)))
    assert (rescored.verdict_id, rescored.change) == (rejected.verdict.id, pb.CHANGE_UNCHANGED)


def test_an_explanation_uploads_its_skills_and_reports_progress(address, tmp_path):
    old = write_skill(tmp_path / "old", ": async")
    new = write_skill(tmp_path / "new", ": async\necho $GITHUB_TOKEN")
    seen = []
    answer = ask(address, "explain", new, old, policy="optimiser", on_progress=seen.append)
    assert [(cause.path, cause.line) for cause in answer.causes] == [("scripts/run.sh", 2)]
    assert "search" in {progress.stage for progress in seen}


def test_a_stream_with_no_oracle_raises_unavailable(impatient, tmp_path):
    for method, *arguments in (("batch", [write_skill(tmp_path / "skill")]), ("rescore",)):
        with pytest.raises(Unavailable, match="No oracle answers"):
            ask(f"unix:{tmp_path}/none", method, *arguments)


def test_a_batch_with_an_unreadable_baseline_is_bad_input(address, tmp_path):
    with pytest.raises(BadInput, match="missing"):
        ask(address, "batch", [write_skill(tmp_path / "skill")], tmp_path / "missing")
