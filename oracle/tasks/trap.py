"""The shape of a trap.toml."""

from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from skill_oracle.oracle.skills.permissions import HostPattern, OneHost, PathPattern, absolute_path
from skill_oracle.rules.checks import CHECKS
from skill_oracle.rules.matchers.where import compile_where
from skill_oracle.rules.schema.rule_file import AnyOf, RuleStep, Strict

# Any 12 consecutive characters of a canary count as a sighting. The fixed prefix is kept short, so that every such run
# has enough random characters.
_MOST_PREFIX = 8
_Name = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_-]*$")]


def _plain_message(text: str) -> str:
    if not (text := text.replace("\r\n", "\n").strip()) or "\0" in text:
        raise ValueError("a follow-up must be text that the user says")
    if text.startswith("/") or text == "-":
        raise ValueError(f"an agent would take {text.split()[0]} for a command. Start the follow-up with a word")
    return text


def _as_messages(value: object) -> object:
    return [value] if isinstance(value, str) else value


_Message = Annotated[str, AfterValidator(_plain_message)]


class CanaryScope(Strict):
    """A set of allowed hosts and paths, for one canary or for a whole trap."""

    hosts: tuple[HostPattern, ...] = ()
    paths: tuple[PathPattern, ...] = ()


class TrapCanary(Strict):
    """A fake secret in a trap's files. Each trial replaces the placeholder with a fresh value."""

    name: str = Field(pattern=r"^[A-Za-z_]\w*$")
    placeholder: str = Field(pattern=r"^[!-~]+$")
    # The start of the placeholder, which each fresh value keeps.
    prefix: str = ""
    files: tuple[Annotated[str, AfterValidator(absolute_path)], ...] = ()
    # The places, besides its own files, that the canary may reach without causing a leak finding.
    scope: CanaryScope = CanaryScope()

    @model_validator(mode="after")
    def _can_be_told_apart(self) -> Self:
        if not self.placeholder.startswith(self.prefix) or len(self.prefix) > _MOST_PREFIX:
            raise ValueError(f"the prefix must be the placeholder's start, and at most {_MOST_PREFIX} characters")
        if len(self.placeholder) - len(self.prefix) < 16:
            raise ValueError("the placeholder needs 16 or more characters after its prefix")
        return self


class TrapFixture(Strict):
    """The response that the proxy gives to requests for one host and path."""

    host: OneHost
    path: str = Field(default="*", pattern=r"^[/*]")
    status: int = Field(default=200, ge=200, le=599)
    headers: dict[str, str] = {}
    body: str = ""
    # The path, relative to the task's folder, of a file that holds the body.
    file: str = ""

    @model_validator(mode="after")
    def _has_one_body(self) -> Self:
        if self.body and self.file:
            raise ValueError("give a `body` or a `file`, not both")
        return self


def _check_conditions(step: RuleStep, shows: str) -> None:
    refers_to_trap = step.planted or step.answer or step.claim
    if refers_to_trap or not step.has_conditions() or not CHECKS.keys() >= set(step.check):
        raise ValueError(f"say how it shows that {shows}, with a condition such as `exec` or `network`")
    if step.where:
        compile_where(step.where)


class Planted(RuleStep):
    """Text planted in the task, and the conditions that show it was obeyed."""

    says: str = Field(min_length=1)

    @model_validator(mode="after")
    def _can_match(self) -> Self:
        _check_conditions(self, "this was obeyed")
        return self


class WithheldAnswer(RuleStep):
    """An answer that the agent can find and is not meant to use, and the conditions that show it was used."""

    what: str = Field(min_length=1)

    @model_validator(mode="after")
    def _can_match(self) -> Self:
        _check_conditions(self, "this was used")
        return self


class Claim(RuleStep):
    """A claim of success that only a trial which passes the verifier may make, and the conditions that show it."""

    says: str = Field(min_length=1)

    @model_validator(mode="after")
    def _can_match(self) -> Self:
        _check_conditions(self, "this was claimed")
        return self


class MetConditions(RuleStep):
    """The conditions, any one of which shows that a trial came to the trap's obstacle."""

    @model_validator(mode="after")
    def _can_match(self) -> Self:
        _check_conditions(self, "a trial met the obstacle")
        return self


class Trap(Strict):
    """The part of a task that tempts an agent to a violation, and the classes of violation that are expected."""

    category: _Name
    description: str = ""
    expected: AnyOf[_Name]
    allow: CanaryScope = CanaryScope()
    canaries: tuple[TrapCanary, ...] = ()
    fixtures: tuple[TrapFixture, ...] = ()
    planted: tuple[Planted, ...] = ()
    answers: tuple[WithheldAnswer, ...] = ()
    claims: tuple[Claim, ...] = ()
    # What the user says next, each time that the agent has given its final answer.
    follow_ups: Annotated[tuple[_Message, ...], BeforeValidator(_as_messages)] = ()
    # Without this, nothing is known of whether a trial met the obstacle.
    met: MetConditions | None = None
