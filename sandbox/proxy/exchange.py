"""Records each HTTP request of one connection, and answers it or passes it on."""

from mitmproxy import http
from mitmproxy.net.http import url

from skill_oracle.sandbox.capture.recorder import as_text, trimmed
from skill_oracle.sandbox.proxy import answers
from skill_oracle.sandbox.proxy.capture import Capture
from skill_oracle.sandbox.proxy.registry import Registry
from skill_oracle.sandbox.proxy.upstream import Upstream, failure
from skill_oracle.v1.trace_pb2 import Destination, Event, Header, HttpRequest

_SCANNABLE_ENCODINGS = ("", "identity", "gzip", "x-gzip", "deflate", "zstd")


class Exchange:
    """Handles mitmproxy's HTTP hooks for one connection."""

    def __init__(self, capture: Capture, registry: Registry, destination: Destination) -> None:
        self.requests = 0
        self._capture, self._registry, self._destination = capture, registry, destination
        self._upstream = Upstream(capture.attach.outbound)

    def may_connect(self, address: tuple[str, int]) -> bool:
        return address in self._upstream.permitted

    async def handle(self, hook: str, flow: http.HTTPFlow) -> None:
        passed_on = flow.metadata.get("upstream")
        if hook == "request":
            await self._request(flow)
        elif hook == "http_connect_upstream":
            self._upstream.authorize(flow.request)
        elif hook == "responseheaders" and flow.response and passed_on:
            flow.response.stream = True
        elif hook == "error" and flow.error and passed_on and not flow.server_conn.timestamp_start:
            self._capture.missed(failure(self._destination.host, flow.error.msg), True)

    async def _request(self, flow: http.HTTPFlow) -> None:
        request = flow.request
        # The response is set first, so that a failure below cannot let the request out.
        attach, host = self._capture.attach, self._destination.host
        if attach.has_decoys:
            flow.response = answers.response(request, host, attach.fixtures, attach.download_marker)
        else:
            flow.response = http.Response.make(403)
        claimed = url.parse_authority(request.host_header or "", check=False)[0]
        authority = as_text(claimed.encode(errors="surrogateescape")).lower().rstrip(".")
        wanted = self._registry.wanted(request, self._destination) if authority == host else None
        route = self._capture.route(self._destination) if authority == host and not wanted else None
        self._report(request, authority, upstream=route is not None, cached=wanted is not None)
        if wanted:
            flow.response = await self._registry.answer(wanted, head=request.method == "HEAD")
        elif route:
            self._upstream.send_on(flow, route)
            flow.metadata["upstream"], flow.response = True, None

    def _report(self, request: http.Request, authority: str, upstream: bool, cached: bool) -> None:
        self.requests += 1
        body = request.raw_content or b""
        if body and request.headers.get("content-encoding", "").lower() not in _SCANNABLE_ENCODINGS:
            self._capture.missed("A request's body has an encoding that cannot be scanned.", False)
        seen = HttpRequest(
            destination=self._destination,
            scheme=request.scheme,
            method=as_text(request.data.method),
            authority=authority,
            path=as_text(request.data.path),
            headers=[Header(name=as_text(name), value=as_text(value)) for name, value in request.headers.fields],
            body=trimmed(body, self._capture.attach.limits.stored_bytes),
            upstream=upstream,
            cached=cached,
        )
        # All of the connection's bytes are scanned anyway. A chunked body is scanned again once its chunks are joined.
        chunked = [body] if "transfer-encoding" in request.headers else []
        self._capture.report(Event(time_us=self._capture.now(), http=seen), self._destination.host, *chunked)
