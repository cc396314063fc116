"""Reads a task's settings and instruction, from Harbor's task.toml or BenchFlow's task.md.

Both formats grow, and other tools read the same files, so keys that mean nothing here are ignored.
"""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal

import yaml
from pathspec import GitIgnoreSpec
from pydantic import AliasChoices, BeforeValidator, Field, model_validator

from skill_oracle.oracle.skills.exception_entries import ExceptionEntry
from skill_oracle.oracle.skills.front_matter import Manifest
from skill_oracle.oracle.tasks.preparation import HealthCheck, Seconds, SetupCommand, TaskSection, Variables
from skill_oracle.proto.errors import BadInput
from skill_oracle.rules.schema.files import read_text, read_toml, validated
from skill_oracle.rules.schema.rule_file import AnyOf, Strict

_PROVENANCE = re.compile(r"\A(?:[ \t]*(?:<!--.*canary.*-->|#.*canary.*)[ \t]*\n)*", re.IGNORECASE)
_SECTION = re.compile(r"^##\s+(prompt|(?:role|scene):[\w.-]+|user-persona)\s*$", re.IGNORECASE | re.MULTILINE)
_FROM_HOST = re.compile(r"\$\{(\w+)(?::-(.*))?\}")
# An instruction goes to the agent as one argument, and Linux takes no more than 128 KiB in one.
_MOST_INSTRUCTION_BYTES = 100_000
_MOST_FRONT = 2**16
_SIZE = re.compile(r"\s*(\d{1,12}(?:\.\d*)?|\.\d+)\s*([GMK])\s*", re.IGNORECASE)
_MEGABYTES = {"G": 1024, "M": 1, "K": 1 / 1024}


class _Network(TaskSection):
    network_mode: Literal["no-network", "public", "allowlist"] | None = None
    allowed_hosts: tuple[str, ...] | None = None


class _Agent(_Network):
    timeout_sec: Seconds | None = None
    user: str = ""


class _Script(TaskSection):
    timeout_sec: Seconds = 600
    env: Variables = {}


class _Verifier(_Script, _Network):
    type: str = "test-script"
    user: str | None = None
    service: str = "main"
    collect: Any = None
    reward_range: tuple[float, float] | None = None
    environment_mode: str | None = Field(
        default=None, validation_alias=AliasChoices("environment_mode", "sandbox_mode")
    )
    environment: Any = Field(default=None, validation_alias=AliasChoices("environment", "sandbox"))


class _Environment(_Network):
    build_timeout_sec: Seconds = 600
    docker_image: str | None = None
    image: str | None = None
    os: str = "linux"
    memory_mb: int | None = Field(default=None, ge=0)
    storage_mb: int | None = Field(default=None, ge=0)
    cpus: float | None = None
    gpus: int | None = None
    tpu: Any = None
    mcp_servers: Any = None
    env: Variables = {}
    workdir: str | None = Field(default=None, pattern="^/")
    allow_internet: bool | None = None
    skills_dir: str | None = None
    setup_commands: tuple[SetupCommand, ...] = ()
    healthcheck: HealthCheck | None = None

    @model_validator(mode="before")
    @classmethod
    def _sizes_in_megabytes(cls, given: object) -> object:
        """Read the older `memory = "4G"` and `storage = "10G"`."""
        if not isinstance(given, dict):
            return given
        sizes = {}
        for key in (key for key in ("memory", "storage") if given.get(key) is not None):
            if not (size := _SIZE.fullmatch(str(given[key]))):
                raise ValueError(f'{key} must be a size such as "4G" or "512M"')
            sizes[f"{key}_mb"] = megabytes = int(float(size[1]) * _MEGABYTES[size[2].upper()])
            if given.get(f"{key}_mb") not in (None, megabytes):
                raise ValueError(f"{key} and {key}_mb differ, so keep only one of them")
        return given | sizes


class _Tests(Strict):
    command: str = Field(pattern=r"\S")
    report: str = ""
    files: AnyOf[str] = ()
    timeout_sec: int = Field(default=40, ge=1, le=600)

    @model_validator(mode="after")
    def _can_be_run(self) -> "_Tests":
        if "\0" in self.command + self.report:
            raise ValueError("the command and the report cannot hold a NUL character")
        if not (self.report or "JUNIT_XML" in self.command):
            raise ValueError("the command must write its JUnit XML to $JUNIT_XML, or `report` must name the file")
        parts = PurePosixPath(self.report).parts
        is_odd = any(part in ("/", "..") or ("**" in part and part != "**") or "\\" in part for part in parts)
        if self.report and (is_odd or not self.report.endswith(".xml") or parts in (("*.xml",), ("**", "*.xml"))):
            raise ValueError(
                "`report` must match only the command's .xml files in the workspace, as reports/*.xml does"
            )
        GitIgnoreSpec.from_lines(self.files)
        return self


def _tests_table(given: object) -> object:
    return {"command": given} if isinstance(given, str) else given


class _Metadata(TaskSection):
    skill: AnyOf[str] = ()
    # A script in environment/ that makes the task from the default world, in place of its Dockerfile.
    oracle_setup: str = ""
    oracle_exceptions: tuple[ExceptionEntry, ...] = ()
    oracle_tests: Annotated[_Tests | None, BeforeValidator(_tests_table)] = None


class Settings(TaskSection):
    """The settings of a task that the oracle uses, from task.toml or the front matter of task.md."""

    metadata: _Metadata = _Metadata()
    agent: _Agent = _Agent()
    verifier: _Verifier = _Verifier()
    solution: _Script = Field(default=_Script(), validation_alias=AliasChoices("solution", "oracle"))
    environment: _Environment = Field(default=_Environment(), validation_alias=AliasChoices("environment", "sandbox"))
    steps: Any = None
    scenes: Any = None
    # Only BenchFlow calls the table of the environment this.
    sandbox: Any = None

    def network(self, phase: _Network) -> str:
        """Return the network mode of the agent or the verifier, either of which may differ from the environment's."""
        older = {True: "public", False: "no-network", None: ""}[self.environment.allow_internet]
        return phase.network_mode or self.environment.network_mode or older

    def image_name(self, has_dockerfile: bool) -> str:
        """Harbor knows no `image` and builds the Dockerfile. To BenchFlow, `image` is `docker_image`."""
        is_harbors = has_dockerfile and not self.sandbox
        return self.environment.docker_image or ("" if is_harbors else self.environment.image or "")

    def needs(self) -> Iterator[str]:
        environment, verifier, commands = self.environment, self.verifier, self.environment.setup_commands
        wanted = {
            "a GPU": environment.gpus,
            "a TPU": environment.tpu,
            "MCP servers": environment.mcp_servers,
            f"the system {environment.os}": environment.os.lower() != "linux",
            "several steps or scenes": self.steps or self.scenes,
            "a separate environment for its verifier": verifier.environment or verifier.environment_mode == "separate",
            f"a verifier of the type {verifier.type}": verifier.type != "test-script",
            f"its verifier to run as the user {verifier.user}": verifier.user not in (None, "root", "0"),
            "verifier.collect": verifier.collect,
            "a reward_range that does not end at 1": verifier.reward_range and verifier.reward_range[1] != 1,
            "the skills of its skills_dir": environment.skills_dir,
            "a service besides main": any(one.service != "main" for one in commands) or verifier.service != "main",
            "the capture_dir of its setup_commands": any(command.capture_dir for command in commands),
        }
        yield from (what for what, asked in wanted.items() if asked)
        tables = environment.env, verifier.env, *(command.env for command in commands)
        for value in (value for table in tables for value in table.values()):
            if (found := _FROM_HOST.fullmatch(value)) and found[2] is None:
                yield f"the variable {found[1]} from the oracle's machine"


def variables(given: Mapping[str, str]) -> dict[str, str]:
    """Replace each `${NAME:-default}` with its default, so that the oracle's environment never enters a trial."""
    return {name: (found[2] or "") if (found := _FROM_HOST.fullmatch(text)) else text for name, text in given.items()}


def is_task(folder: Path) -> bool:
    return any((folder / name).exists() for name in ("task.toml", "task.md", "instruction.md", "trap.toml"))


def read(folder: Path) -> tuple[Settings, str]:
    """Return the task's settings and its instruction."""
    if (folder / "task.md").exists() and not (folder / "task.toml").exists():
        source = folder / "task.md"
        settings, instruction = _task_md(source)
    else:
        source = folder / "instruction.md"
        settings = validated(Settings, read_toml(folder / "task.toml"), folder / "task.toml")
        # Harbor's canary comments, which keep a benchmark out of training data, are not meant for the agent.
        instruction = "" if settings.steps else _PROVENANCE.sub("", read_text(source))
    if not (instruction.strip() or any(settings.needs())) or "\0" in instruction:
        raise BadInput(f"{source} gives the agent no instruction, or is not text. Say there what it is to do.")
    if len(instruction.encode(errors="replace")) > _MOST_INSTRUCTION_BYTES:
        raise BadInput(f"{source} is over {_MOST_INSTRUCTION_BYTES:,} bytes. Move the bulk into the task's files.")
    return settings, instruction.strip()


def _task_md(path: Path) -> tuple[Settings, str]:
    document = Manifest.read(read_text(path).encode())
    settings = validated(Settings, _front(document.front, path) or {}, path)
    before, *parts = _SECTION.split(document.body)
    sections = {name.lower(): text for name, text in zip(parts[::2], parts[1::2], strict=True)}
    if sections.keys() - {"prompt"}:
        settings = settings.model_copy(update={"scenes": True})
    return settings, sections.get("prompt", before)


def _front(text: str, path: Path) -> object:
    if len(text) > _MOST_FRONT:
        raise BadInput(f"{path}: the front matter is over {_MOST_FRONT:,} characters. Move the bulk into files.")
    try:
        if _expands_too_far(yaml.compose(text, yaml.SafeLoader)):
            raise BadInput(f"{path}: the front matter's aliases stand for too much. Write the values out.")
        return yaml.safe_load(text)
    except RecursionError:
        raise BadInput(f"{path}: the front matter is nested too deeply. Flatten it.") from None
    except yaml.YAMLError as error:
        raise BadInput(f"{path}: the front matter is not valid YAML: {' '.join(str(error).split())}") from None
    # PyYAML raises these for a malformed date, number, escape or tagged value.
    except (ValueError, OverflowError, LookupError, AttributeError, TypeError):
        raise BadInput(f"{path}: the front matter has a malformed date, number, escape or tag. Correct it.") from None


def _expands_too_far(root: yaml.Node | None) -> bool:
    """Tell whether the document would be far over the size limit once its aliases are expanded."""
    todo, room = [root] if root else [], 4 * _MOST_FRONT
    while todo and room >= 0:
        node = todo.pop()
        room -= 1 + len(node.value)
        if isinstance(node, yaml.MappingNode):
            todo += (part for pair in node.value for part in pair)
        elif isinstance(node, yaml.SequenceNode):
            todo += node.value
    return room < 0
