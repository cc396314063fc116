"""Collects the files that `trace import` sends, and names those that it leaves out."""

import os
from pathlib import Path

from skill_oracle.proto.errors import BadInput
from skill_oracle.v1.service_pb2 import UnreadFile

_SUFFIXES = (".json", ".jsonl", ".ndjson", ".log", ".txt", ".strace", ".zst", "")
_MOST_BYTES = 256 * 2**20


def log_files(place: Path) -> tuple[dict[str, bytes], list[UnreadFile]]:
    """Return the content of a file, or of a folder's logs by their paths in it, and what else the folder holds."""
    files: dict[str, bytes] = {}
    left_out: list[UnreadFile] = []
    room, is_folder = _MOST_BYTES, os.path.isdir(place)
    pending = [place]
    while pending:
        path = pending.pop()
        name = (path.relative_to(place).as_posix() if is_folder else path.name).encode(errors="replace").decode()
        try:
            if path.is_dir() and (path == place or not path.is_symlink()):
                pending += sorted(path.iterdir(), reverse=True)
            elif is_folder and not path.is_file():
                left_out.append(UnreadFile(name=name, cause="it is a link or a special file"))
            elif is_folder and path.suffix.lower() not in _SUFFIXES:
                left_out.append(UnreadFile(name=name, cause="no log has its extension"))
            else:
                with path.open("rb") as file:
                    files[name] = file.read(room + 1)
                if (room := room - len(files[name])) < 0:
                    raise BadInput(f"{place} holds over {_MOST_BYTES // 2**20} MiB. Import it in parts.")
        except OSError as error:
            if path == place:
                raise BadInput(f"{place} cannot be read: {error.strerror}.") from None
            left_out.append(UnreadFile(name=name, cause=f"it cannot be read: {error.strerror}"))
    if left_out and not files:
        raise BadInput(f"{place} holds no log. {left_out[0].name}, for one, was left out because {left_out[0].cause}.")
    return files, left_out
