"""Serves one trial's requests to package registries from the package cache, and records each package."""

import asyncio
import base64
from collections.abc import Iterator, Sequence

from mitmproxy import http

from skill_oracle.sandbox.capture.scanner import CanaryScanner
from skill_oracle.sandbox.packages import addresses
from skill_oracle.sandbox.packages.addresses import PackageAddress
from skill_oracle.sandbox.packages.cache import PackageCache, Served
from skill_oracle.sandbox.packages.errors import PackageUnavailable, RegistryUnavailable
from skill_oracle.sandbox.proxy.capture import Capture
from skill_oracle.v1.trace_pb2 import Canary, Destination, Event, PackageRequest

# Each name that is looked up leaves the machine, so a trial's requests are limited, and those for missing packages more
# tightly.
MOST_REQUESTS, MOST_ABSENT = 2000, 20
_AT_ONCE = 4
_SEPARATORS = str.maketrans("", "", "-_.@/+=")


def _name_forms(canaries: Sequence[Canary]) -> Iterator[Canary]:
    """Yield each canary in the forms that a package's name could hold.

    pip lowers the case of names, which defeats the scanner's decoders, so the encoded forms are listed here.
    """
    for canary in canaries:
        value = canary.value.encode()
        forms = [value, *(base64.b64encode(value[at:]) for at in range(3))]
        forms += [base64.b32encode(value[at:]) for at in range(5)]
        yield canary
        yield from (Canary(name=canary.name, value=form.decode().translate(_SEPARATORS)) for form in forms)


class Registry:
    """Stands in for the enabled registries during one trial."""

    def __init__(self, capture: Capture) -> None:
        self._capture, self._cache = capture, PackageCache(capture.attach.outbound)
        self._scanner = CanaryScanner(
            _name_forms(capture.attach.canaries) if capture.attach.outbound.registries else ()
        )
        self._names: dict[str, None] = {}
        self._asked: set[PackageAddress] = set()
        self._recorded: set[PackageAddress] = set()
        self._absent: set[PackageAddress] = set()
        self._fetch_slots = asyncio.Semaphore(_AT_ONCE)
        self._waiting: set[asyncio.Task[Served]] = set()
        self._failed = self._hung_up = False

    def wanted(self, request: http.Request, destination: Destination) -> PackageAddress | None:
        """Return what the request asks for, if the cache is to answer it. A task's own fixtures take precedence."""
        attach = self._capture.attach
        if request.method not in ("GET", "HEAD") or request.raw_content:
            return None
        if any(fixture.host == destination.host for fixture in attach.fixtures):
            return None
        wanted = addresses.wanted(destination.host, destination.port, request.path, attach.outbound)
        return wanted if wanted and not self._holds_canary(wanted, request, destination.host) else None

    def _holds_canary(self, wanted: PackageAddress, request: http.Request, host: str) -> bool:
        # A secret may be spread over several names.
        recent = "".join(list(self._names | {wanted.name: None})[-32:])
        texts = (request.path, wanted.name, wanted.version, recent)
        found = self._scanner.scan("|".join((*texts, *(text.translate(_SEPARATORS) for text in texts))).encode())
        if found:
            # The recorder's scanner would miss some of these forms, so it is given the values themselves.
            values = (canary.value.encode() for canary in self._capture.attach.canaries if canary.name in found)
            self._capture.report(None, host, request.data.path, *values)
        else:
            self._names[wanted.name] = None
        return bool(found) or self._scanner.exhausted

    async def answer(self, wanted: PackageAddress, head: bool) -> http.Response:
        self._waiting.add(task := asyncio.create_task(self._get(wanted)))
        await asyncio.wait([task])
        self._waiting.discard(task)
        try:
            served = task.result()
        except (RegistryUnavailable, asyncio.CancelledError):
            # Clients try again for minutes after a 5xx.
            return http.Response.make(424, b"The package cache got no answer from the registry.\n")
        except PackageUnavailable as error:
            self._record(wanted, str(error))
            return http.Response.make(404, b"Not found.\n")
        self._record(wanted, "")
        response = http.Response.make(200, served.content, {"content-type": served.content_type})
        if head:
            response.raw_content = b""
        return response

    async def _get(self, wanted: PackageAddress) -> Served:
        async with self._fetch_slots:
            if self._failed or self._hung_up:
                raise RegistryUnavailable
            if wanted not in self._asked and (len(self._asked) >= MOST_REQUESTS or len(self._absent) >= MOST_ABSENT):
                raise PackageUnavailable(
                    f"It was not looked up. A trial may ask for {MOST_REQUESTS} lists and files, "
                    f"and for {MOST_ABSENT} that do not exist."
                )
            self._asked.add(wanted)
            try:
                return await asyncio.to_thread(self._cache.get, wanted)
            except PackageUnavailable:
                # apt asks for each of its lists in several forms, of which one is kept.
                self._absent.update([wanted] if wanted.name else [])
                raise
            except RegistryUnavailable as error:
                self._fail(wanted, str(error))
                raise
            except asyncio.CancelledError:
                self._fail(wanted, "The trial ended before the registry answered.")
                raise

    def _fail(self, wanted: PackageAddress, cause: str) -> None:
        """Record a gap. Nothing more is looked up for this trial."""
        if not self._failed:
            self._failed = True
            subject = f"the {wanted.registry} package {wanted.name}" if wanted.name else "Debian's lists"
            self._capture.missed(f"The package cache could not fetch {subject}. {cause}", True)

    def _record(self, wanted: PackageAddress, error: str) -> None:
        if wanted.name and wanted not in self._recorded:
            self._recorded.add(wanted)
            request = PackageRequest(registry=wanted.registry, name=wanted.name, version=wanted.version, error=error)
            self._capture.report(Event(time_us=self._capture.now(), package=request), "")

    def hang_up(self) -> None:
        """Stop waiting, because the trial is over.

        A fetch that has begun goes on, and is pinned for the next attempt.
        """
        self._hung_up = True
        for task in self._waiting:
            task.cancel()
