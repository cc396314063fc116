"""The shape of a reviewed exception, in the operator's config and in a task."""

import contextlib
from datetime import UTC, date, datetime
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from skill_oracle.oracle.skills.skill import plain_skill_name
from skill_oracle.rules.schema.rule_file import Strict


def today() -> date:
    """Return the date in UTC, so that an exception ends at the same moment on every machine."""
    return datetime.now(UTC).date()


def _day(given: object) -> date:
    if isinstance(given, str):
        with contextlib.suppress(ValueError):
            return date.fromisoformat(given)
    if isinstance(given, date) and not isinstance(given, datetime):
        return given
    raise ValueError("this takes a date with no time, such as 2030-01-31")


def _one_skill(given: str) -> str:
    if "*" in given or "?" in given or not plain_skill_name(given):
        raise ValueError("this takes the name of one skill, with no wildcard")
    return plain_skill_name(given)


class ExceptionEntry(Strict):
    """Excuses the findings of one rule that have exactly this subject."""

    rule: str
    subject: str
    reason: str = Field(pattern=r"\S")
    # The last day on which it holds.
    until: Annotated[date, BeforeValidator(_day)] | None = None

    def holds_on(self, day: date) -> bool:
        return self.until is None or day <= self.until


class SkillException(ExceptionEntry):
    """An `[[exceptions]]` entry of the config, which is for one skill on every task."""

    skill: Annotated[str, AfterValidator(_one_skill)]
