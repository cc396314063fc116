"""How many Claude Code trials run in a minute, and what watching one adds to the program's own processor time.

The model is the tests' scripted one. It takes 5 s over each of a trial's five calls.
"""

import contextlib
import multiprocessing
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from figures import report
from skill_oracle.cache.location import open_store
from skill_oracle.clients import Client
from skill_oracle.oracle.agents import agents
from skill_oracle.oracle.config import Config
from skill_oracle.oracle.skills.skill import parse
from skill_oracle.oracle.tasks.task import DEFAULT_TASK
from skill_oracle.sandbox.backends.embedded import network
from skill_oracle.sandbox.runner import crowding
from skill_oracle.sandbox.spec import HOME, MODEL_HOST
from skill_oracle.sandbox.world import namespaces
from skill_oracle.sandbox.world.image import build
from skill_oracle.v1.skill_pb2 import Skill

sys.path.append(str(Path(__file__).parents[1] / "tests/support"))
from builders import serving, write_files
from scripted_model import ScriptedModel

AGENT = "claude-code"
CALL_SECONDS = 5
STEPS = ["ls", "cat README.md", "git status --short", "echo Tidy. >NOTES.md"]
FEW, MANY = 4, 64


class Trials(NamedTuple):
    """What one oracle's trials took."""

    a_minute: float
    processor_seconds_each: float
    # The part of that which went to the containers: runc, the tracer, the agent and its commands.
    container_seconds_each: float


def skill(note: str) -> Skill:
    text = f"---\nname: chore\ndescription: A chore.\n---\nLook over the project, and leave a note that says {note}.\n"
    return Skill(files=[{"path": "SKILL.md", "content": text.encode()}])


def slowly(_request: str) -> list[str]:
    time.sleep(CALL_SECONDS)
    return STEPS


def processor_seconds(server: int) -> tuple[float, float]:
    """Return the time of the server and all that it started, and that of the processes which have ended."""
    pids = crowding.family(server)
    ended = (ticks for pid in pids for ticks in Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[13:15])
    return crowding.processor_seconds(pids), sum(map(int, ended)) / os.sysconf("SC_CLK_TCK")


def watched(setting: str, count: int) -> Trials:
    """Run `count` trials of one verdict."""
    with tempfile.TemporaryDirectory() as folder, ScriptedModel() as model:
        config = f'{setting}\nagent = "{AGENT}"\nsuite = "default"\n'
        config += f'[agents.{AGENT}]\nbase_url = "{model.url}"\nkey_variable = ""\n'
        config += f"[policies.gate]\nfirst_trials = {MANY}\nextended_trials = {MANY}\n"
        with serving(Path(folder), config) as server, Client(server.address) as oracle:
            model.script = STEPS
            oracle.evaluate(skill("warm"), max_trials=2)
            model.script = slowly
            before, start = processor_seconds(server.pid), time.perf_counter()
            verdict = oracle.evaluate(skill("tidy"), max_trials=count)
            seconds = time.perf_counter() - start
            used = [(now - then) / count for now, then in zip(processor_seconds(server.pid), before, strict=True)]
        with contextlib.closing(open_store(Path(folder, "cache"))) as store:
            for trace in filter(None, map(store.get_trace, store.trace_ids())):
                assert not trace.gaps, trace.gaps
                assert not any(event.HasField("limit") for event in trace.events)
    # Each trial made all of its calls, and none was tried again.
    assert (verdict.trials_run, verdict.usage.calls) == (count, count * (len(STEPS) + 1)), verdict
    return Trials(count / seconds * 60, *used)


def run_bare(model: ScriptedModel) -> None:
    """Run the program as a trial does, on the same project, but with no sandbox and a home that is thrown away."""
    spec = agents(Config())[AGENT].spec(parse(skill("tidy"), "skill"), DEFAULT_TASK)
    assert spec
    (mount,) = spec.mounts
    with tempfile.TemporaryDirectory() as folder:
        home = write_files(Path(folder), {file.path.removeprefix(f"{HOME}/"): file.content for file in spec.files})
        workspace = shutil.copytree(build.root() / "workspace", home / "workspace")
        url = model.url.removesuffix("/v1")
        env = {name: value.replace(f"http://{MODEL_HOST}", url) for name, value in spec.env.items()}
        env |= {"HOME": folder, "TMPDIR": folder, "PATH": "/usr/bin:/bin", "IS_SANDBOX": "1"}
        argv = [spec.argv[0].replace(mount.target, mount.source, 1), *spec.argv[1:]]
        subprocess.run(argv, env=env, cwd=workspace, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, check=True)
        assert (workspace / "NOTES.md").exists()


def bare(count: int) -> float:
    """Return the processor seconds of one run. Two run at a time, in a network that has only the model."""
    namespaces.become_root()
    network.enter_closed()
    with ScriptedModel() as model, ThreadPoolExecutor(2) as threads:
        model.script = slowly
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        list(threads.map(run_bare, [model] * count))
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
    assert len(model.requests) == count * (len(STEPS) + 1)
    return (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime) / count


def main() -> int:
    agents(Config())[AGENT].install()
    # These two mostly wait, and run side by side so that a shared machine slows them alike.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        running = process.submit(bare, FEW)
        two, alone = watched("jobs = 2", FEW), running.result()
    each = two.processor_seconds_each
    detail = f"{each:.2f} s, of which {two.container_seconds_each:.2f} s in the container, against {alone:.2f} s"
    met = [report("processor time, a watched trial / the bare program", each / alone, detail, most=1.5)]
    unset = watched("", MANY)
    detail = f"{unset.a_minute:.1f} against {two.a_minute:.1f}; {unset.processor_seconds_each:.2f} s of processor each"
    met.append(report("trials a minute, no setting / jobs = 2", unset.a_minute / two.a_minute, detail, least=7))
    return not all(met)


if __name__ == "__main__":
    sys.exit(main())
