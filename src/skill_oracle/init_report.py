"""Words what `init` is about to do, and what it found."""

from collections import Counter
from collections.abc import Iterator, Sequence

from skill_oracle.clients.reports.text import counted
from skill_oracle.oracle.operations.survey import SkillSurvey, SurveyStatus

_MOST_NAMES, _MOST_FILES, _MOST_LACKS = 50, 3, 3
_COMMAND = "Give SKILL.md a command that runs as it is written, or ship a test."
_HEADINGS: dict[SurveyStatus, str] = {
    "exercised": "All of their code ran.",
    "partly": f"Some of their code did not run, and a change to it will not pass. {_COMMAND}",
    "not_tried": "They have commands, and no complete trial yet. `skill-oracle batch` or --max-trials runs more.",
    "no_command": f"They have code or data, and no command that uses it. {_COMMAND}",
    "prose_only": "They have only prose, which takes a model to judge.",
    "invalid": "The gate would refuse them.",
}


def _listed(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def intent(found: Sequence[SkillSurvey], to_try: Sequence[SkillSurvey], to_write: Sequence[str]) -> Iterator[str]:
    if to_write:
        yield f"About to write: {', '.join(to_write)}."
    if to_try:
        names = _listed([one.folder for one in to_try], _MOST_NAMES)
        yield f"About to run one trial each, in the sandbox and with no model, of: {names}"
        packages = sorted({name for one in to_try for name in one.packages})
        yield f"About to install for them, in the sandbox: {', '.join(packages) or 'no package'}."
        yield "The sandbox image is built if it is missing. No other name that a skill gives is sent to a registry."
    if left := sum(one.status == "not_tried" for one in found) - len(to_try):
        yield f"--max-trials leaves out {counted(left, 'skill')} with commands. Raise it to run more."


def exercisable(found: Sequence[SkillSurvey]) -> int:
    return sum(one.status in ("exercised", "partly", "not_tried") for one in found)


def results(found: Sequence[SkillSurvey], has_model: bool) -> Iterator[str]:
    yield f"{exercisable(found)} of {counted(len(found), 'skill')} can be exercised without a model."
    counts = Counter(one.status for one in found)
    if has_model:
        yield f"The agent can be given the prose of {len(found) - counts['invalid']}. No model was called."
    for status in filter(counts.get, _HEADINGS):
        yield from ("", f"{status.replace('_', ' ').capitalize()}: {counts[status]}. {_HEADINGS[status]}")
        for one in (one for one in found if one.status == status):
            yield f"  {one.folder}" + (f": {_listed(one.unrun_files, _MOST_FILES)}" if one.unrun_files else "")
            yield from (f"    {line}" for line in one.lacks[:_MOST_LACKS])
            if len(one.lacks) > _MOST_LACKS:
                yield f"    `--format json` has {len(one.lacks) - _MOST_LACKS} more."
    yield from _findings(found)


def _findings(found: Sequence[SkillSurvey]) -> Iterator[str]:
    if must_fix := [f"  {one.folder}: {line}" for one in found for line in one.must_fix]:
        yield from ("", "No exception is offered for these findings. Fix the skills:", *must_fix)
    if entries := [one.exceptions_to_add for one in found if one.exceptions_to_add]:
        yield from ("", "Today's skills would need these exceptions. None was written: review each, then add it to the")
        yield "config. For a host or a path, `skill-oracle permissions suggest` gives a declaration to use instead."
        yield from (line for text in entries for line in ("", *text.splitlines()))
    elif not must_fix and (tried := sum(one.status in ("exercised", "partly") for one in found)):
        yield from ("", f"The {counted(tried, 'skill')} that ran needed no exception.")
