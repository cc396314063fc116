"""Finds the runs in a folder that dokimi or Harbor wrote, where one run is several files."""

import math
import posixpath
from collections.abc import Iterator, Mapping

from skill_oracle.oracle.importers import records
from skill_oracle.oracle.importers.formats import claude_code, trajectories
from skill_oracle.oracle.importers.records import Record, string
from skill_oracle.oracle.importers.transcript import LoggedCall, Transcript
from skill_oracle.proto.errors import BadInput

_REPOSITORY_WORKSPACE = "/eval/run/workspace"
# What stands beside the runs, and holds no action of an agent's.
_SUMMARIES = ("config.json", "result.json", "lock.json", "job.log", "plan.json")


class _Folder:
    def __init__(self, files: Mapping[str, bytes], path: str) -> None:
        self._files, self.path, self.prefix = files, path, path and path + "/"

    def __contains__(self, name: str) -> bool:
        return self.prefix + name in self._files

    def text(self, name: str) -> str:
        return records.text_of(self._files.get(self.prefix + name, b""))

    def rows(self, name: str) -> list[Record]:
        return records.parse(self.prefix + name, self.text(name))

    def task(self, name: str, key: str) -> str:
        return next((str(row.fields.get(key, "")) for row in self.rows(name)), "")

    def reward(self, name: str) -> float | None:
        if name not in self:
            return None
        try:
            if math.isfinite(reward := float(self.text(name))):
                return reward
        except ValueError:
            pass
        raise BadInput(f"{self.prefix}{name}, line 1: the reward is not a number. Correct the file, or remove it.")


def split(files: Mapping[str, bytes]) -> tuple[list[tuple[str, Transcript]], list[str]]:
    """The runs with their sources, and the names of the files that are to be read alone."""
    runs, taken = [], list[str]()
    above = {"/".join(name.split("/")[:depth]) for name in files for depth in range(name.count("/") + 1)}
    for path in sorted(above):
        folder = _Folder(files, path)
        if not path.startswith(tuple(taken)) and (found := list(_runs(folder))):
            runs += [(path or ".", transcript) for transcript in found]
            taken.append(folder.prefix)
    loose = [name for name in sorted(files) if not (name.startswith(tuple(taken)) or name.endswith(".meta.json"))]
    return runs, [name for name in loose if not (runs and _is_summary(name, files[name]))]


def _is_summary(name: str, data: bytes) -> bool:
    return posixpath.basename(name) in _SUMMARIES or b'"task_runs.v' in data[:200]


def _runs(folder: _Folder) -> Iterator[Transcript]:
    if "events.jsonl" in folder and "meta.json" in folder:
        yield _repository_run(folder)
    elif "solver.jsonl" in folder or folder.text("run.log").startswith("$ docker ") or "bench.log" in folder:
        yield _task_run(folder)
    elif "agent/trajectory.json" in folder:
        for transcript in trajectories.read_atif(folder.rows("agent/trajectory.json")):
            transcript.look_around(folder.text("agent/trajectory.json"))
            transcript.task = folder.task("result.json", "task_name")
            transcript.reward = folder.reward("verifier/reward.txt")
            yield transcript


def _task_run(folder: _Folder) -> Transcript:
    if rows := folder.rows("solver.jsonl"):
        transcript = next(claude_code.read(rows))
        transcript.look_around(folder.text("solver.jsonl"))
    else:
        transcript = Transcript("", "dokimi", observed=False)
        transcript.gaps.append("The run has no solver.jsonl, so what was done in it is not on record.")
    # The folder is TASK/HARNESS, or TASK/HARNESS/runN.
    names = folder.path.split("/")
    names = names[: -2 if names[-1].removeprefix("run").isdecimal() else -1]
    transcript.format, transcript.task, transcript.reward = "dokimi", "".join(names[-1:]), folder.reward("reward.txt")
    return transcript


def _repository_run(folder: _Folder) -> Transcript:
    transcript = Transcript("dokimi", "claude-code", _REPOSITORY_WORKSPACE, task=folder.task("task.json", "id"))
    transcript.look_around(folder.text("events.jsonl"))
    for row in folder.rows("events.jsonl"):
        with row.reading() as event:
            key = f"line-{row.line}"
            if event["kind"] == "command":
                transcript.calls.append(LoggedCall(key, "Bash", {"command": string(event["text"])}))
                transcript.results[key] = records.prose(event.get("output"))
            elif event["kind"] in ("read", "edit"):
                path = posixpath.join(_REPOSITORY_WORKSPACE, event["path"])
                transcript.calls.append(LoggedCall(key, event["kind"].title(), {"file_path": path}))
            else:
                transcript.calls.append(LoggedCall(key, string(event["name"]), {}))
    if not transcript.calls:
        transcript.observed = False
        transcript.gaps.append("The run's events.jsonl is empty, as it is for a harness that prints only text.")
    return transcript
