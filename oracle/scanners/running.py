"""Calls an installed scanner on a copy of a skill's exact bytes."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
import threading
from dataclasses import dataclass
from pathlib import Path

from cachetools import LRUCache

from skill_oracle.oracle.config import Config, ScannerSettings, choose
from skill_oracle.oracle.scanners.reading import MOST_BYTES, read_report
from skill_oracle.oracle.skills.skill import ParsedSkill
from skill_oracle.proto.errors import BadInput, Unavailable
from skill_oracle.v1.verdict_pb2 import ScanReport

# These options of `unshare` cut off the network, which some scanners try to use whatever their own options say.
_OFFLINE = ("--user", "--map-root-user", "--net", "--")
_MOST_REMEMBERED = 32


@dataclass(frozen=True)
class _Tool:
    program: str
    arguments: tuple[str, ...]
    without_model: tuple[str, ...] = ()
    with_model: tuple[str, ...] = ()
    uploads: bool = False


_TOOLS = {
    "skillspector": _Tool("skillspector", ("-f", "json", "-o", "{report}"), without_model=("--no-llm",)),
    "cisco": _Tool("skill-scanner", ("--format", "json", "-o", "{report}"), with_model=("--use-llm",)),
    "agent-scan": _Tool("snyk-agent-scan", ("--json",), uploads=True),
}


def _settings(name: str, config: Config) -> ScannerSettings:
    return next((settings for key, settings in config.scanners.items() if key == name), ScannerSettings())


def command(name: str, config: Config) -> list[str]:
    """Return the scanner's command line. Raise an error if the config forbids the scanner or it cannot be run."""
    tool, settings = choose("scanner", name, _TOOLS), _settings(name, config)
    if (tool.uploads or settings.use_model) and not settings.allow_upload:
        raise BadInput(
            f"The scanner {name} would send the skill to another machine. "
            f"To permit that, set scanners.{name}.allow_upload = true in {config.source}."
        )
    if not (program := shutil.which(settings.program or tool.program)):
        raise Unavailable(
            f"The scanner {name} is not installed where the oracle runs. "
            f"Put {tool.program} on its PATH, or set scanners.{name}.program in {config.source}."
        )
    prefix = []
    if not settings.allow_upload:
        if not (unshare := shutil.which("unshare")):
            raise Unavailable(
                f"Without unshare, the scanner {name} cannot be kept off the network. "
                "Install util-linux, or pass a report with --findings."
            )
        prefix = [unshare, *_OFFLINE]
    model = tool.with_model if settings.use_model else tool.without_model
    return [*prefix, os.path.abspath(program), "scan", "{skill}", *tool.arguments, *model]


class Scanners:
    """Runs scanners and caches their recent reports, so that a baseline is scanned once for many candidates."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self._recent: LRUCache[tuple[str, str], ScanReport] = LRUCache(_MOST_REMEMBERED)
        self._lock = threading.Lock()

    def scan(self, name: str, skill: ParsedSkill) -> ScanReport:
        with self._lock:
            if report := self._recent.get(key := (name, skill.digest)):
                return report
        report = _scan(name, self.config, skill)
        if not report.failure:
            with self._lock:
                self._recent[key] = report
        return report


def _scan(name: str, config: Config, skill: ParsedSkill) -> ScanReport:
    """Run one scanner. If it crashes, hangs or writes nothing, the returned report has a `failure`."""
    argv, settings, report = command(name, config), _settings(name, config), ScanReport(name=name, scanned_by=name)
    with tempfile.TemporaryDirectory(prefix="skill-oracle-scan-") as temporary:
        home = Path(temporary)
        folder, written, said, log = home / "skills" / skill.name, home / "report", home / "stdout", home / "stderr"
        for file in skill.skill.files:
            (path := folder / file.path).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(file.content)
            path.chmod(0o700 if file.executable else 0o600)
        env = {key: os.environ[key] for key in ("PATH", *settings.variables) if key in os.environ}
        words = [{"{skill}": str(folder), "{report}": str(written)}.get(word, word) for word in argv]
        # The scanner does not start in the skill's folder, where it would take the skill's settings files for its own.
        status = _call(words, home, env | {"HOME": temporary, "LANG": "C.UTF-8"}, settings.timeout_seconds)
        source = written if "{report}" in argv else said
        if status is None:
            report.failure = f"It ran past scanners.{name}.timeout_seconds."
        # The exit status 1 means either findings or an error. After an error there is no report.
        elif status not in (0, 1) or not source.is_file():
            last = log.read_bytes()[-300:].decode(errors="replace").strip().rpartition("\n")[2]
            report.failure = f"It failed with status {status}. {last}".strip()
        else:
            with source.open("rb") as stream:
                data = stream.read(MOST_BYTES + 1)
            try:
                read_report(data, "Its output")
                report.content = data
            except BadInput as error:
                report.failure = str(error)
    return report


def _call(argv: list[str], home: Path, env: dict[str, str], seconds: float) -> int | None:
    with (home / "stdout").open("wb") as out, (home / "stderr").open("wb") as log:
        try:
            process = subprocess.Popen(
                argv, cwd=home, env=env, stdin=subprocess.DEVNULL, stdout=out, stderr=log, start_new_session=True
            )
        except OSError as error:
            log.write(str(error).encode())
            return 126
    try:
        return process.wait(seconds)
    except subprocess.TimeoutExpired:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        return None
