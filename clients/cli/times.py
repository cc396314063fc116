"""Reads dates and ages from the command line."""

import re
from datetime import UTC, datetime, timedelta
from typing import Any

import click

_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


class Time(click.ParamType[int]):
    """A parameter that is a date or an age, such as 30d. Its value is in microseconds since 1970."""

    name = "TIME"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        try:
            if age := re.fullmatch(r"(\d+)([mhdw])", value):
                moment = datetime.now(UTC) - timedelta(**{_UNITS[age[2]]: int(age[1])})
            else:
                moment = datetime.fromisoformat(value)
            return max(1, int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1e6))
        except (ValueError, OverflowError):
            self.fail(f"{value!r} is neither a date, such as 2026-03-31 or 2026-03-31T09:00, nor an age, such as 30d.")
