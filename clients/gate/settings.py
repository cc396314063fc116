"""Reads the `[gate]` table of the config."""

import tomllib
from pathlib import Path
from typing import Literal, get_args

from skill_oracle.proto.errors import BadInput
from skill_oracle.proto.files import read_whole
from skill_oracle.proto.text import decode

# The values of `[gate] not_exercised`. The first is the default.
NotExercisedSetting = Literal["fail", "warn", "warn-prose"]


def read_not_exercised(config: Path | None) -> NotExercisedSetting:
    """Return what NOT_EXERCISED does to the exit code. The gate reads this itself: a remote oracle lacks the file."""
    if not config:
        return "fail"
    try:
        table = tomllib.loads(decode(read_whole(config))).get("gate", {})
    except (OSError, ValueError, RecursionError) as error:
        raise BadInput(f"{config} cannot be read: {error}. Fix it.") from None
    settings: tuple[NotExercisedSetting, ...] = get_args(NotExercisedSetting)
    for setting in settings:
        if table in ({}, {"not_exercised": setting}):
            return setting
    raise BadInput(f'{config}: [gate] takes one key, not_exercised, which is "fail", "warn" or "warn-prose".')
