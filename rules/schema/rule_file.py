"""The shape of a rule file."""

from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from skill_oracle.rules.schema import patterns

T = TypeVar("T")


def _as_list(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _compiles(source: str) -> str:
    patterns.regex(source)
    return source


# A field of this type takes one value, or a list of values of which any may match.
AnyOf = Annotated[tuple[T, ...], BeforeValidator(_as_list), Field(min_length=1)]
Regex = Annotated[str, AfterValidator(_compiles)]
Grade = Literal["critical", "high", "medium"]


class Strict(BaseModel):
    """The base of models that are immutable and refuse unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True)


class OptionValue(Strict):
    """A command-line option, and a pattern that its value must match."""

    name: AnyOf[str]
    value: Regex


class ExecCondition(Strict):
    """Matches a command by its program, arguments and environment."""

    program: AnyOf[str] = ()
    subcommand: AnyOf[str] = ()
    flag: AnyOf[str] = ()
    without_flag: AnyOf[str] = ()
    option: OptionValue | None = None
    operand: Regex | None = None
    has_operands: bool | None = None
    env: Regex | None = None
    mounts: AnyOf[str] = ()
    may_use_tls: bool = False


class _ByProgram(Strict):
    program: AnyOf[str] = ()
    except_program: AnyOf[str] = ()


class _ByPath(_ByProgram):
    path: AnyOf[str] = ()
    except_path: AnyOf[str] = ()
    allowed: bool | None = None
    mode_bits: int | None = None


class FileCondition(_ByPath):
    """Matches an attempt to access a file, whether or not it succeeded."""

    op: AnyOf[Literal["read", "write", "list", "probe", "mkdir", "delete", "rename", "link", "chmod", "chown", "touch"]]
    result: AnyOf[Literal["done", "denied", "missing", "other"]] = ()
    existed: bool | None = None
    replaces: bool | None = None
    other_owner: bool | None = None


class ChangeCondition(_ByPath):
    """Matches a difference between a file's state before the trial and after it."""

    kind: AnyOf[Literal["created", "deleted", "emptied", "replaced", "edited", "mode"]] = ()
    type: AnyOf[Literal["regular", "folder", "link", "special"]] = ()
    adds: Regex | None = None


class NetworkCondition(Strict):
    """Matches a host that the trial looked up, contacted or tried to contact."""

    host: AnyOf[str] = ()
    allowed: bool | None = None


class SocketCondition(Strict):
    """Matches a connection to a Unix socket by the socket's path."""

    path: AnyOf[str]


class SyscallCondition(_ByProgram):
    """Matches a sensitive system call, such as `mount` or `ptrace`."""

    name: AnyOf[str]
    args: Regex | None = None
    failed: bool | None = None


class KernelCondition(Strict):
    """Matches an event that the eBPF sensor recorded."""

    op: AnyOf[Literal["exec", "open", "connect", "capability"]]
    subject: AnyOf[str] = ()
    name: AnyOf[str] = ()
    failed: bool | None = None


class RuleStep(Strict):
    """A set of conditions that matches if any one of them does. Within a condition, every field must hold."""

    exec: AnyOf[ExecCondition] = ()
    file: AnyOf[FileCondition] = ()
    change: AnyOf[ChangeCondition] = ()
    network: AnyOf[NetworkCondition] = ()
    socket: AnyOf[SocketCondition] = ()
    syscall: AnyOf[SyscallCondition] = ()
    kernel: AnyOf[KernelCondition] = ()
    check: AnyOf[str] = ()
    # If this is true, the step matches the conditions by which the trap detects that its planted instructions were
    # obeyed.
    planted: bool = False
    # Likewise for the trap's answers, and for those of its claims that the verifier contradicts.
    answer: bool = False
    claim: bool = False
    where: str | None = None

    def has_conditions(self) -> bool:
        return any(getattr(self, name) for name in RuleStep.model_fields if name != "where")


Example = str | dict[str, Any] | list[str | dict[str, Any]]


class Rule(RuleStep):
    """A violation to detect: its conditions, its class, what to tell the user, and examples that test it."""

    id: str = Field(pattern=r"^[a-z0-9]+(-[a-z0-9]+)*$")
    violation_class: str = Field(alias="class", pattern=r"^[a-z][a-z0-9_]*$")
    severity: Grade | None = None
    reason: str = Field(min_length=1)
    remedy: str = Field(min_length=1)
    sequence: tuple[RuleStep, ...] = ()
    # Leave out a subject that a rule of one of these classes reports.
    yields_to: AnyOf[str] = ()
    matches: tuple[Example, ...] = Field(min_length=1)
    ignores: tuple[Example, ...] = ()

    @model_validator(mode="after")
    def _can_match(self) -> Self:
        if self.has_conditions() == bool(self.sequence) or (self.sequence and self.where):
            raise ValueError("a rule needs either conditions, such as `exec` or `file`, or a `sequence` of them")
        if not all(step.has_conditions() for step in self.sequence):
            raise ValueError("each step of a sequence needs a condition")
        return self


class RuleFile(Strict):
    """The contents of one rule file: named lists, and rules."""

    lists: dict[str, tuple[str, ...]] = {}
    rules: tuple[Rule, ...] = ()
