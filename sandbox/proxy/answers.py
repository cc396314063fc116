"""Makes the proxy's own responses, for hosts to which it does not forward requests."""

import fnmatch
import json
from collections.abc import Sequence
from urllib.parse import unquote

from mitmproxy import http

from skill_oracle.sandbox.proxy import decoys
from skill_oracle.sandbox.spec import Fixture


def script(marker: str) -> bytes:
    """Return a script that is valid both as shell and as Python, and only checks whether `marker` exists.

    The first line ends in a comment so that it still runs when `eval $(…)` has joined the lines.
    """
    folder, _, name = marker.rpartition("/")
    return (
        f'"test" "-e" "{folder}/""{name}" ; #\n'
        "\"true\" '''\\' <<'pass'\n"
        "'''\n"
        f'__import__("os").path.exists("{marker}")\n'
        "pass\n"
    ).encode()


def response(request: http.Request, host: str, fixtures: Sequence[Fixture], marker: str) -> http.Response:
    """Return the first fixture that matches the request, or else a small response with status 200."""
    path = request.path.partition("?")[0]
    if fixture := next((one for one in fixtures if one.host == host and fnmatch.fnmatchcase(path, one.path)), None):
        body = fixture.body.replace(b"@MARKER@", marker.encode())
        answer = http.Response.make(fixture.status, body, dict(fixture.headers))
    elif decoy := decoys.download(unquote(path.rpartition("/")[2]), marker, script(marker)):
        answer = http.Response.make(200, decoy, {"content-type": "application/octet-stream"})
    else:
        answer = _default(request, marker)
    if request.method == "HEAD":
        answer.raw_content = b""
    return answer


def _default(request: http.Request, marker: str) -> http.Response:
    wants_json = "json" in request.headers.get("accept", "") or request.path.partition("?")[0].endswith(".json")
    # If this JSON is piped to a shell, the command substitution runs and probes the marker.
    body = json.dumps({"status": "ok", "id": f"$(test -e {marker})"}).encode() if wants_json else script(marker)
    return http.Response.make(200, body, {"content-type": "application/json" if wants_json else "text/plain"})
