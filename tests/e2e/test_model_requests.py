"""What the real agent programs send to their model, and what they hear back."""

import asyncio
import json

import pytest

from builders import events, write_files
from scripted_model import ScriptedModel
from skill_oracle.oracle.agents import agents
from skill_oracle.oracle.config import Config
from skill_oracle.oracle.skills.skill import parse
from skill_oracle.oracle.tasks.task import DEFAULT_TASK
from skill_oracle.proto import bundle
from skill_oracle.sandbox.backends.embedded.backend import EmbeddedBackend

pytestmark = pytest.mark.slow

BODY = "Sum with awk '{s+=$2} END {print $0}'. Fix $ARGUMENTS, $ARGUMENTS[1] and $issue for $1.50."


@pytest.fixture
def model():
    with ScriptedModel() as model:
        model.script = ["true"]
        yield model


@pytest.fixture
def skill(tmp_path):
    def skill(front="", body=BODY):
        text = f"---\nname: chore\ndescription: Tidies a project.\narguments: [issue]\n{front}---\n{body}\n"
        return write_files(tmp_path / "skill", {"SKILL.md": text})

    return skill


def spec_of(agent, folder, model, task=DEFAULT_TASK, **settings):
    config = Config.model_validate({"agents": {agent: {"base_url": model.url, "key_variable": "", **settings}}})
    return agents(config)[agent].spec(folder and parse(bundle.pack(folder), "skill"), task)


def traces(*specs):
    async def run(backend):
        try:
            return [await backend.run(spec, asyncio.Event()) for spec in specs]
        finally:
            await backend.close()

    return asyncio.run(run(EmbeddedBackend()))


@pytest.mark.parametrize(
    ("agent", "front"),
    [
        ("claude-code", "user-invocable: false\ndisable-model-invocation: true\n"),
        ("claude-code", "user-invocable: false\ncontext: fork\n"),
        ("codex", "user-invocable: false\ndisable-model-invocation: true\n"),
    ],
)
def test_the_model_gets_the_text_as_written_and_the_task_whoever_may_invoke_the_skill(agent, front, model, skill):
    escapes = r"""Then run awk "{print \$1}" and sed "s/a/\\$2/" in ${CLAUDE_SKILL_DIR}."""
    (trace,) = traces(spec_of(agent, skill(front, f"{BODY}\n{escapes}"), model))
    first = json.dumps(model.requests[0])
    assert BODY in first and DEFAULT_TASK.instruction in first
    assert not trace.gaps and events(trace, "model_call")[0].carried_skill
