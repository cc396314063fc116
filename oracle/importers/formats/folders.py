"""Reads the folders that dokimi and Harbor write, where one run is several files."""

import math
import posixpath
from collections.abc import Iterator, Mapping

from skill_oracle.oracle.importers.formats import claude_code, trajectories
from skill_oracle.oracle.importers.log import records
from skill_oracle.oracle.importers.log.records import Record, string
from skill_oracle.oracle.importers.log.transcript import LoggedCall, Transcript
from skill_oracle.proto.errors import BadInput
from skill_oracle.proto.text import decode_log

_REPOSITORY_WORKSPACE = "/eval/run/workspace"


class RunFolder:
    """One folder among the imported files, which may hold a run."""

    def __init__(self, files: Mapping[str, bytes], path: str) -> None:
        self._files, self.path, self.prefix = files, path, path and path + "/"

    def __contains__(self, name: str) -> bool:
        return self.prefix + name in self._files

    def text(self, name: str) -> str:
        return decode_log(self._files.get(self.prefix + name, b""))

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


def is_harbor_trial(folder: RunFolder) -> bool:
    return "agent/trajectory.json" in folder


def read_harbor_trial(folder: RunFolder) -> Iterator[Transcript]:
    for transcript in trajectories.read_atif(folder.rows("agent/trajectory.json")):
        transcript.find_folders(folder.text("agent/trajectory.json"))
        transcript.task = folder.task("result.json", "task_name")
        transcript.reward = folder.reward("verifier/reward.txt")
        yield transcript


def is_task_run(folder: RunFolder) -> bool:
    return "solver.jsonl" in folder or folder.text("run.log").startswith("$ docker ") or "bench.log" in folder


def read_task_run(folder: RunFolder) -> Iterator[Transcript]:
    if rows := folder.rows("solver.jsonl"):
        transcript = next(claude_code.read(rows))
        transcript.find_folders(folder.text("solver.jsonl"))
    else:
        transcript = Transcript("", "dokimi", observed=False)
        transcript.gaps.append("The run has no solver.jsonl, so what was done in it is not on record.")
    # The folder is TASK/HARNESS, or TASK/HARNESS/runN.
    names = folder.path.split("/")
    names = names[: -2 if names[-1].removeprefix("run").isdecimal() else -1]
    transcript.format, transcript.task, transcript.reward = "dokimi", "".join(names[-1:]), folder.reward("reward.txt")
    yield transcript


def is_repository_run(folder: RunFolder) -> bool:
    return "events.jsonl" in folder and "meta.json" in folder


def read_repository_run(folder: RunFolder) -> Iterator[Transcript]:
    transcript = Transcript("dokimi", "claude-code", _REPOSITORY_WORKSPACE, task=folder.task("task.json", "id"))
    transcript.find_folders(folder.text("events.jsonl"))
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
    yield transcript
