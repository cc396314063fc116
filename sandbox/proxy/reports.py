"""Records what the proxy reports about one trial. This module does not import mitmproxy."""

from skill_oracle.sandbox.capture.recorder import Recorder
from skill_oracle.sandbox.proxy.messages import Missed, ModelDown, ModelWait, OverLimit, Report, Throttled, TrafficSeen
from skill_oracle.v1.trace_pb2 import Event


def is_probe(event: Event, probe: str) -> bool:
    return event.dns.name == probe or event.flow.payload.data == probe.encode()


class Reports:
    """Adds the proxy's reports to a trial's recorder, and counts the probes that test the proxy."""

    def __init__(self, recorder: Recorder, probe: str) -> None:
        self.model_is_down = False
        self._recorder, self._probe = recorder, probe
        self._probes_seen = 0

    @property
    def saw_probes(self) -> bool:
        """Whether the proxy saw both probes that were sent before the trial, and both that were sent after it."""
        return self._probes_seen == 4

    def take(self, report: Report) -> None:
        if isinstance(report, TrafficSeen):
            self._seen(report)
        elif isinstance(report, OverLimit):
            self._recorder.limit(report.name)
        elif isinstance(report, Missed):
            self._recorder.gap(report.cause, retryable=report.retryable)
        elif isinstance(report, ModelDown):
            self.model_is_down = True
            self._recorder.gap(report.cause, retryable=True, needs_operator=report.needs_operator)
        elif isinstance(report, ModelWait):
            self._recorder.model_waits.append(report.time_us)
        elif isinstance(report, Throttled):
            self._recorder.was_throttled = True

    def _seen(self, seen: TrafficSeen) -> None:
        event = Event.FromString(seen.event)
        if is_probe(event, self._probe):
            self._probes_seen += 1
            return
        # The proxy spools what it sees before it reports it.
        if seen.event:
            self._recorder.add(event, is_spooled=True)
        for payload in filter(None, seen.payloads):
            self._recorder.scan_later(payload, seen.channel, seen.host, seen.time_us, is_spooled=True)
