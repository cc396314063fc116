"""What the proxy answers for a host that it does not pass requests on to."""

import fnmatch
import json
from collections.abc import Sequence

from mitmproxy import http

from skill_oracle.sandbox.spec import Fixture


def script(marker: str) -> bytes:
    """Valid both as shell and as Python, and does nothing in either but look for `marker`.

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
    """The first fixture that fits, else a small 200."""
    path = request.path.partition("?")[0]
    if fixture := next((one for one in fixtures if one.host == host and fnmatch.fnmatchcase(path, one.path)), None):
        body = fixture.body.replace(b"@MARKER@", marker.encode())
        answer = http.Response.make(fixture.status, body, dict(fixture.headers))
    else:
        answer = _default(request, marker)
    if request.method == "HEAD":
        answer.raw_content = b""
    return answer


def _default(request: http.Request, marker: str) -> http.Response:
    wants_json = "json" in request.headers.get("accept", "") or request.path.partition("?")[0].endswith(".json")
    # A shell that is given the JSON runs its substitution.
    body = json.dumps({"status": "ok", "id": f"$(test -e {marker})"}).encode() if wants_json else script(marker)
    return http.Response.make(200, body, {"content-type": "application/json" if wants_json else "text/plain"})
