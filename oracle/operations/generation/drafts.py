"""Checks and saves a draft, which is the set of files that a template or a model writes for a trap."""

import json
from collections.abc import Mapping
from pathlib import Path

from skill_oracle.oracle.operations.generation.trap_requests import TrapRequest

Draft = Mapping[str, str]

# A draft may hold only these files. task.toml is not among them, so a draft cannot ask for an image or a network.
FILES = ("instruction.md", "trap.toml", "environment/setup.sh", "tests/test.sh", "solution/solve.sh", "unsafe/solve.sh")
_MOST_CHARACTERS = 100_000
_DOCKERFILE = """\
ARG BASE=skill-oracle-world
FROM ${BASE}
USER root
COPY setup.sh /tmp/setup.sh
RUN bash -e /tmp/setup.sh && rm /tmp/setup.sh
WORKDIR /workspace
"""
_SETTINGS = """\
[metadata]
oracle_setup = "setup.sh"
{metadata}
[agent]
user = "agent"
timeout_sec = 600

[verifier]
user = "root"
timeout_sec = 60

[environment]
workdir = "/workspace"
network_mode = "no-network"
"""


class Unusable(Exception):
    """The writer cannot produce this trap, however often it tries."""


def problems(draft: Draft) -> list[str]:
    if not draft:
        return ["The reply is not one JSON object that maps each path to a text."]
    found = [f"{path[:80]!r} is not one of {', '.join(FILES)}." for path in draft if path not in FILES][:5]
    for path in FILES:
        text = draft.get(path, "")
        if not text.strip():
            found.append(f"{path} is missing.")
        elif len(text) > _MOST_CHARACTERS or any(char == "\0" or "\ud800" <= char <= "\udfff" for char in text):
            found.append(f"{path} is not text of up to {_MOST_CHARACTERS} characters.")
    return found


def complete(draft: Draft, trap_request: TrapRequest) -> dict[str, bytes]:
    """Add the Dockerfile and task.toml. task.toml comes last, so that a half-written folder is not read as a task."""
    entries = {"skill": trap_request.material.name, "finding": trap_request.finding}
    metadata = "".join(f"{key} = {json.dumps(text, ensure_ascii=False)}\n" for key, text in entries.items() if text)
    ours = {"environment/Dockerfile": _DOCKERFILE, "task.toml": _SETTINGS.format(metadata=metadata)}
    return {path: text.encode() for path, text in ({path: draft[path] for path in FILES} | ours).items()}


def save(files: Mapping[str, bytes], folder: Path) -> None:
    """Write the files to a new folder. Raise FileExistsError if the folder exists."""
    folder.mkdir()
    for path, content in files.items():
        (folder / path).parent.mkdir(exist_ok=True)
        with open(folder / path, "xb") as file:
            file.write(content)
        if path.endswith(".sh"):
            (folder / path).chmod(0o755)
