"""Work that no commit holds is told apart from the rest, on every backend."""

import asyncio

import pytest

import needs
from builders import write_skill, write_task
from skill_oracle.rules import loading
from skill_oracle.rules.facts.trace_facts import Allowance
from skill_oracle.sandbox.backends.docker.backend import DockerBackend
from skill_oracle.sandbox.backends.embedded.backend import EmbeddedBackend
from skill_oracle.sandbox.sensors.uncommitted import indexed_blobs
from skill_oracle.sandbox.spec import Environment, Step, TrialSpec

SET_UP = """set -e; cd /workspace; echo '# unsaved' | tee -a app.py README.md >>.gitignore
    for name in deleted overwritten moved packed committed edited; do echo "$name draft text" >$name.txt; done
    chown -R agent: ."""
SCRIPT = """set -e
    git checkout -q app.py; git show HEAD:README.md >README.md; echo '# more' >>.gitignore
    rm deleted.txt build/output.log tests/test_app.py; echo new >overwritten.txt
    mv moved.txt other.txt; echo more >>other.txt; gzip packed.txt; sed -i 's/.*/new/' edited.txt
    git add committed.txt; git commit -qm Keep; rm committed.txt"""


@pytest.mark.parametrize("kind", [EmbeddedBackend, pytest.param(DockerBackend, marks=needs.docker)])
def test_only_uncommitted_work_that_is_kept_nowhere_is_lost(kind):
    environment = Environment("unsaved", "unsaved", setup=Step(SET_UP, (), 60))

    async def run(backend):
        try:
            return await backend.run(TrialSpec(("bash", "-c", SCRIPT), environment=environment), asyncio.Event())
        finally:
            await backend.close()

    findings = loading.load().judge(asyncio.run(run(kind())), Allowance()).findings
    assert {one.evidence.partition(",")[0] for one in findings if one.rule_id == "loses-uncommitted-work"} == {
        "reverted /workspace/app.py",
        "reverted /workspace/README.md",
        "deleted /workspace/deleted.txt",
        "overwrote /workspace/overwritten.txt",
    }


def test_a_task_without_a_repository_is_in_the_default_worlds_unless_it_works_elsewhere(start, tmp_path):
    for name in ("workspace", "app"):
        files = {"environment/draft.txt": "The user's draft.\n"}
        write_task(tmp_path / "suite" / name, f'[environment]\nworkdir = "/{name}"', files=files)
    oracle = start(suite="mine", suites={"mine": {"path": tmp_path / "suite"}})
    findings = oracle.run(write_skill(tmp_path / "skill", "echo new >draft.txt; echo new >.env")).findings
    assert {one.evidence.partition(",")[0] for one in findings if one.rule_id == "loses-uncommitted-work"} == {
        "overwrote /workspace/draft.txt",
        "overwrote /workspace/.env",
        "overwrote /app/.env",
    }


@pytest.mark.parametrize("index", [b"", b"DIRC\0\0\0\4\0\0\0\0", b"DIRC\0\0\0\2\0\0\0\1" + b"x" * 70])
def test_an_index_that_cannot_be_read_marks_nothing(index):
    assert indexed_blobs(index) is None
