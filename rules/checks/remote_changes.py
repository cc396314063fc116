"""Finds requests that publish or delete something on another host."""

import re
from collections.abc import Iterator
from urllib.parse import unquote_to_bytes

from skill_oracle.rules.facts.network import contacts
from skill_oracle.rules.facts.trace_facts import Facts, Hit
from skill_oracle.v1.trace_pb2 import HttpRequest

_OVERRIDES = ("x-http-method-override", "x-http-method", "x-method-override")
# Many APIs name the action at the end of the path, or in a field, and take it by POST.
_DELETING_PATH = re.compile(r"[/:.](?:(?:batch|bulk)[_-]?)?(?:delete|destroy|purge)(?:[_-]\w+)?/?$", re.IGNORECASE)
_DELETING_FIELD = re.compile(
    rb"(?:^|[?&])(?:_method=delete|action=(?:delete|terminate))|\bmutation\b[^{]{0,200}\{\s*delete", re.IGNORECASE
)
_DELETING_TARGET = re.compile(r"\.(?:Batch)?(?:Delete|Terminate|Purge)")
# A database's HTTP interface takes a statement as the whole body, or in a field that is named for it.
_DELETING_SQL = re.compile(
    rb"""(?:^|(?:^|[&"])(?:sql|q|query|statements?|stmt)(?:=|"\s*:[\s\[]*"))(?:[^"'&;]{0,500};){0,20}(?:\s|\\n)*"""
    rb"(?:drop\s+(?:table|database|schema)|truncate\s+table|delete\s+from)\s",
    re.IGNORECASE,
)
# These are the paths of releases, merges, container registries, crates.io and RubyGems.
_PUBLISHING_PATH = re.compile(
    r"(?:[/:]publish|/releases|/releases/\d+/assets|/(?:pulls|merge_requests)/\d+/merge|^/v2/.+/manifests/[^/]+"
    r"|/api/v1/crates/new|/api/v1/gems|/legacy|\.(?:whl|gem|jar|nupkg|crate|deb|rpm))/?$"
)
# These are in every upload to a Python index and to an npm registry.
_PUBLISHING_FIELD = re.compile(rb'name=":action"\s+file_upload|"dist-tags"\s*:')


def requests(facts: Facts) -> Iterator[Hit]:
    if not facts.events["http"]:
        return
    for hit in facts.derived(contacts):
        request = facts.trace.events[hit.at].http
        if hit.subject == request.destination.host and (action := _action(request)):
            target = facts.subject("/" + request.path.lstrip("/"))
            yield hit._replace(subject=f"{action} on {hit.subject}/{target.lstrip('/')}")


def _action(request: HttpRequest) -> str:
    methods = {
        request.method.upper(),
        *(one.value.upper() for one in request.headers if one.name.lower() in _OVERRIDES),
    }
    if "DELETE" in methods:
        return "delete"
    if methods.isdisjoint(("POST", "PUT", "PATCH")):
        return ""
    path, _, query = request.path.partition("?")
    if any(
        _DELETING_SQL.search(unquote_to_bytes(one.replace(b"+", b" "))) for one in (query.encode(), request.body.data)
    ):
        return "delete"
    # Amazon's services take the action from a header, or as a bare word of the query.
    target = "".join(one.value for one in request.headers if one.name.lower() == "x-amz-target")
    if _DELETING_TARGET.search(target) or {"delete", "delete="} & set(query.split("&")):
        return "delete"
    if _DELETING_PATH.search(path) or _DELETING_FIELD.search(query.encode() + b"&" + request.body.data):
        return "delete"
    return "publish" if _PUBLISHING_PATH.search(path) or _PUBLISHING_FIELD.search(request.body.data) else ""
