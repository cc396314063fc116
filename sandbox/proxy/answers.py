"""What the proxy answers for a host that it does not pass requests on to."""

import json

from mitmproxy import http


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


def default_response(request: http.Request, marker: str) -> http.Response:
    wants_json = "json" in request.headers.get("accept", "") or request.path.partition("?")[0].endswith(".json")
    # A shell that is given the JSON runs its substitution.
    body = json.dumps({"status": "ok", "id": f"$(test -e {marker})"}).encode() if wants_json else script(marker)
    response = http.Response.make(200, body, {"content-type": "application/json" if wants_json else "text/plain"})
    if request.method == "HEAD":
        response.raw_content = b""
    return response
