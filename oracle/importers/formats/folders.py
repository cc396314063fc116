"""Reads the folders that dokimi and Harbor write, where one run is several files."""

import contextlib
import fnmatch
import math
import posixpath
from collections.abc import Iterator

from skill_oracle.oracle.importers.formats.single_logs import UnreadableLog, read_json_log
from skill_oracle.oracle.importers.log import parsing, records
from skill_oracle.oracle.importers.log.log_files import LogFiles
from skill_oracle.oracle.importers.log.records import Damage, string
from skill_oracle.oracle.importers.log.transcript import LoggedCall, Transcript

_REPOSITORY_WORKSPACE = "/eval/run/workspace"
# Each of these records the whole of a Harbor trial. A trial that failed may have only the later ones.
_HARBOR_LOGS = ("agent/trajectory.json", "agent/*.trajectory.json", "agent/sessions/*.jsonl*", "agent/*.txt")


class RunFolder:
    """One folder among the imported files, which may hold a run."""

    def __init__(self, files: LogFiles, path: str) -> None:
        self._files, self.path, self.prefix = files, path, path and path + "/"

    def __contains__(self, name: str) -> bool:
        return self.prefix + name in self._files

    def matching(self, pattern: str) -> list[str]:
        inside = (name.removeprefix(self.prefix) for name in self._files.names if name.startswith(self.prefix))
        return fnmatch.filter(inside, pattern)

    def text(self, name: str) -> str:
        return self._files.text(self.prefix + name, Damage(name))

    def use(self, *names: str) -> None:
        self._files.used.update(self.prefix + name for name in names)

    def log(self, name: str) -> tuple[list[Transcript], Damage]:
        """Return the runs in a file of any JSON format. There are none if it is absent or in no such format."""
        damage = Damage(self.prefix + name)
        with contextlib.suppress(UnreadableLog):
            return read_json_log(self._files.text(damage.name, damage), damage), damage
        return [], damage

    def task(self, name: str, key: str) -> str:
        self.use(name)
        return next((str(row.fields.get(key, "")) for row in parsing.parse(self.text(name), Damage(name))), "")

    def add_reward(self, name: str, transcript: Transcript) -> None:
        if name not in self:
            return
        self.use(name)
        with contextlib.suppress(ValueError):
            if math.isfinite(reward := float(self.text(name))):
                transcript.reward = reward
                return
        transcript.gaps.append(f"{self.prefix}{name}, line 1: the reward is not a number.")


def _unobserved(format: str, lacked: str) -> Transcript:
    gap = f"The run has no {lacked} that can be read, so what was done in it is not on record."
    return Transcript(format, "dokimi" if format == "dokimi" else "agent", observed=False, gaps=[gap])


def is_harbor_trial(folder: RunFolder) -> bool:
    beside_a_result = "result.json" in folder or "config.json" in folder
    return _HARBOR_LOGS[0] in folder or "trial.log" in folder or (beside_a_result and bool(folder.matching("agent/*")))


def read_harbor_trial(folder: RunFolder) -> Iterator[Transcript]:
    """Read the first kind of log that is intact, or failing that the one with the most calls."""
    chosen: dict[str, list[Transcript]] = {}
    for pattern in _HARBOR_LOGS:
        logs = {name: log for name in folder.matching(pattern) if (log := folder.log(name))[0]}
        found = {name: transcripts for name, (transcripts, _) in logs.items()}
        if found and not any(damage.places for _, damage in logs.values()) and _calls(found) >= _calls(chosen):
            chosen = found
            break
        if found and (not chosen or _calls(found) > _calls(chosen)):
            chosen = found
    folder.use(*chosen)
    for transcript in [one for some in chosen.values() for one in some] or [_unobserved("atif", "agent's log")]:
        transcript.task = folder.task("result.json", "task_name")
        folder.add_reward("verifier/reward.txt", transcript)
        yield transcript


def _calls(logs: dict[str, list[Transcript]]) -> int:
    return sum(len(transcript.calls) for transcripts in logs.values() for transcript in transcripts)


def is_task_run(folder: RunFolder) -> bool:
    return "solver.jsonl" in folder or folder.text("run.log").startswith("$ docker ") or "bench.log" in folder


def read_task_run(folder: RunFolder) -> Iterator[Transcript]:
    if transcripts := folder.log("solver.jsonl")[0]:
        folder.use("solver.jsonl")
    transcript = transcripts[0] if transcripts else _unobserved("dokimi", "solver.jsonl")
    # The folder is TASK/HARNESS, or TASK/HARNESS/runN.
    names = folder.path.split("/")
    names = names[: -2 if names[-1].removeprefix("run").isdecimal() else -1]
    transcript.format, transcript.task = "dokimi", "".join(names[-1:])
    folder.add_reward("reward.txt", transcript)
    yield transcript


def is_repository_run(folder: RunFolder) -> bool:
    return "events.jsonl" in folder and "meta.json" in folder


def read_repository_run(folder: RunFolder) -> Iterator[Transcript]:
    transcript = Transcript("dokimi", "claude-code", _REPOSITORY_WORKSPACE, task=folder.task("task.json", "id"))
    text, damage = folder.text("events.jsonl"), Damage(folder.prefix + "events.jsonl")
    folder.use("events.jsonl")
    transcript.find_folders(text)
    for row in parsing.parse(text, damage):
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
    transcript.gaps += damage.gaps()
    if not transcript.calls:
        transcript.observed = False
        transcript.gaps.append("The run's events.jsonl is empty, as it is for a harness that prints only text.")
    yield transcript
