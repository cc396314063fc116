"""Times a trial that touches no code or test, against the same trial on an earlier commit, alternating between them.

    quiet_trial.py [COMMIT]

Each side is a server with a new store, and each time is that of a whole `Run` request. The default commit is the last
one that did not judge tests by their results, or follow secrets through files. This needs the project's git history.
"""

import contextlib
import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import grpc

from figures import medians, report, skill
from skill_oracle.clients import Client

BEFORE, ROUNDS, TARGET = "32f85fb", 40, 1.1
PROGRAM = Path(sys.executable).with_name("skill-oracle")
ROOT = Path(__file__).parents[1]
SCRIPT = "ls; cat README.md; echo Tidy. >NOTES.md; git status --short"


@contextlib.contextmanager
def trials(source: Path) -> Iterator[Callable[[], None]]:
    """Serve the source in this folder, and yield a function that runs one new trial there."""
    with tempfile.TemporaryDirectory() as folder, open(Path(folder, "log"), "w") as log:
        subprocess.run([source / "scripts/link-sources.sh", folder], check=True)
        address, notes = f"unix:{folder}/socket", itertools.count()
        serve = [PROGRAM, "serve", "--listen", address, "--cache", "cache"]
        with subprocess.Popen(serve, cwd=folder, env=os.environ | {"PYTHONPATH": folder}, stderr=log) as server:
            try:
                with grpc.insecure_channel(address) as channel, Client(address) as oracle:
                    grpc.channel_ready_future(channel).result(120)

                    def trial() -> None:
                        response = oracle.run(skill(SCRIPT, next(notes)))
                        assert response.trials_run == 1 and not (response.reasons or response.findings), response

                    yield trial
            finally:
                server.terminate()


def main(commit: str = BEFORE) -> int:
    with tempfile.TemporaryDirectory() as earlier:
        archive = subprocess.run(["git", "archive", commit], cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
        subprocess.run(["tar", "-x"], cwd=earlier, input=archive, check=True)
        with trials(ROOT) as now, trials(Path(earlier)) as then:
            today, before = medians(ROUNDS, now, then)
    detail = f"{today * 1000:.0f} ms against {before * 1000:.0f} ms"
    return not report(f"a trial that touches no code or test / at {commit}", today / before, detail, most=TARGET)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
