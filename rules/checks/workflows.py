"""Reads a CI workflow into its scripts, and says which of them can hold back a change by failing."""

import posixpath
import re
from collections.abc import Iterator
from typing import Any

import yaml

_CHANGE_EVENTS = ("push", "pull_request", "pull_request_target", "merge_group", "workflow_call")
_FALSE = re.compile(r"false|0|null|none|''|!true|failure\(\)|cancelled\(\)")
_EQUALITY = re.compile(r"(\d+|'[^']*'|true|false)(==|!=)(\d+|'[^']*'|true|false)")
_EVENT = re.compile(r"github\.event_name=='(\w+)'")


def load(text: str) -> Any:
    try:
        return yaml.safe_load(text)
    except (yaml.YAMLError, RecursionError, ValueError, LookupError, AttributeError, TypeError, OverflowError):
        return None


def scripts(name: str, text: str) -> list[tuple[str, bool]]:
    """Return each text that may be a script, and whether its failure fails the workflow on a change."""
    try:
        return list(_scripts(load(text), set(), runs_on_changes(name, text)))
    except RecursionError:
        return []


def runs_on_changes(name: str, text: str) -> bool:
    """Only a GitHub workflow names its events. YAML 1.1 reads its key `on` as true."""
    document = load(text)
    if not (isinstance(document, dict) and "jobs" in document and (events := document.get("on", document.get(True)))):
        return True
    if not isinstance(events, dict):
        events = dict.fromkeys(
            one for one in (events if isinstance(events, list) else [events]) if isinstance(one, str)
        )
    in_place = posixpath.basename(posixpath.dirname(name)) == "workflows"
    return in_place and any(event in events and not _ignores_all(events[event]) for event in _CHANGE_EVENTS)


def _ignores_all(filters: object) -> bool:
    ignored = (filters.get(key) for key in ("paths-ignore", "branches-ignore")) if isinstance(filters, dict) else ()
    return any(isinstance(patterns, list) and "**" in patterns for patterns in ignored)


def _expression(value: object) -> str:
    return re.sub(r"\s|\$\{\{|\}\}", "", str(value).lower()) if isinstance(value, str | int | None) else "true"


def _never(value: object) -> bool:
    """Say whether a condition is false for every change, as far as its own text shows."""

    def is_false(term: str) -> bool:
        if equality := _EQUALITY.fullmatch(term):
            return (equality[1] == equality[3]) != (equality[2] == "==")
        event = _EVENT.fullmatch(term)
        return event[1] not in _CHANGE_EVENTS if event else bool(_FALSE.fullmatch(term))

    return all(any(map(is_false, part.split("&&"))) for part in _expression(value).split("||"))


def _may_fail(node: dict[Any, Any], beside: list[Any]) -> bool:
    """Say whether a failure is ignored. It is not if that holds for one leg of a matrix, or a later step fails."""
    given = [node[key] for key in ("continue-on-error", "continueOnError", "allow_failure") if key in node]
    if all(_never(value) or "matrix." in _expression(value) for value in given):
        return False
    outcome = f"steps.{_expression(node.get('id'))}.outcome"
    return not any(
        _expression(step.get("if")).endswith((f"{outcome}=='failure'", f"{outcome}!='success'"))
        and re.search(r"\bexit [1-9]", run if isinstance(run := step.get("run"), str) else "")
        and not step.get("continue-on-error")
        for step in beside
        if isinstance(step, dict)
    )


def _scripts(
    node: object, seen: set[int], required: bool, beside: list[Any] | None = None
) -> Iterator[tuple[str, bool]]:
    if isinstance(node, str):
        yield node, required
    elif isinstance(node, list) and node and all(isinstance(line, str) for line in node):
        yield "\n".join(node), required
    elif isinstance(node, dict | list) and id(node) not in seen:
        seen.add(id(node))
        children = list(node)
        if isinstance(node, dict):
            skipped = _never(node.get("if", True)) or node.get("when") in ("manual", "never")
            required = required and not skipped and not _may_fail(node, beside or [])
            children = [value for key, value in node.items() if key not in ("name", "id", "if", "needs")]
        for child in children:
            yield from _scripts(child, seen, required, node if isinstance(node, list) else None)
