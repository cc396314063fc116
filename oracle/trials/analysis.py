"""Applies the rules to one stored attempt, and keeps what a verdict needs of it."""

import threading
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace

from cachetools import LRUCache

from skill_oracle.cache.store import Attempt, Corrupt, Store
from skill_oracle.oracle.coverage.observed import Observed, observe
from skill_oracle.oracle.skills.exception_entries import ExceptionEntry
from skill_oracle.oracle.trials.ebpf_crosscheck import untraced_programs
from skill_oracle.oracle.trials.redaction import Redactor
from skill_oracle.proto.wire import digest_of, short_name
from skill_oracle.rules.checks.endings import agent_exit, never_started
from skill_oracle.rules.engine import RuleSet
from skill_oracle.rules.facts.trace_facts import Allowance, Facts
from skill_oracle.v1.trace_pb2 import Gap, Layer, ModelCall, TrialKey
from skill_oracle.v1.verdict_pb2 import Finding, Watch

MOST_TRIES = 3
_MOST_CHARACTERS = 300
_MOST_CACHED = 8192
_LOST_BY_EARLIER_RELEASE = "The process that ran the trial was lost, with its evidence."


@dataclass(frozen=True)
class TraceAnalysis:
    """The findings, gaps and measurements that a verdict needs from one trace."""

    trace_id: str
    key: TrialKey
    gaps: list[Gap]
    findings: list[Finding] = field(default_factory=list)
    # The exceptions whose findings were taken out of `findings`.
    exceptions_used: frozenset[ExceptionEntry] = frozenset()
    layers: frozenset[Layer.ValueType] = frozenset()
    started: bool = True
    # The trace was lost or a rule raised, so findings may be missing.
    unread: bool = False
    exit_status: int | None = None
    missing_programs: frozenset[str] = frozenset()
    leftovers: frozenset[str] = frozenset()
    # Programs that the eBPF sensor saw run, and the tracer did not.
    untraced: frozenset[str] = frozenset()
    # Each model that the agent asked for in vain, with the one that the gateway used in its place.
    replaced_models: frozenset[tuple[str, str]] = frozenset()
    removed_tools: frozenset[str] = frozenset()
    reward: float | None = None
    verifier_said: str = ""
    # The hosts that the verifier tried in vain.
    refused_hosts: frozenset[str] = frozenset()
    restarted_services: frozenset[str] = frozenset()
    # The model calls, each with only its model and its counts of tokens.
    calls: tuple[ModelCall, ...] = ()
    seconds: float = 0
    observed: Observed = field(default_factory=Observed)
    # Whether the trap's `met` conditions matched. It is None for a task that has none.
    met: bool | None = None

    @property
    def passed(self) -> bool:
        return self.reward is not None and self.reward >= 1

    @property
    def may_retry(self) -> bool:
        return bool(self.gaps) and all(gap.retryable for gap in self.gaps)

    def forgiving_loss(self) -> "TraceAnalysis":
        """Return this analysis with its trial open to another attempt, if an earlier release lost it with a runner."""
        is_lost = [gap.cause for gap in self.gaps] == [_LOST_BY_EARLIER_RELEASE]
        return replace(self, gaps=[Gap(cause=_LOST_BY_EARLIER_RELEASE, retryable=True)]) if is_lost else self

    def held_to(self, watches: Iterable[Watch]) -> "TraceAnalysis":
        """Return this analysis with a gap for each layer that a watch needs and the trace lacks.

        This does not rely on the backend to report the missing layer.
        """
        lacking = {layer: watch.name for watch in watches for layer in watch.layers if layer not in self.layers}
        causes = (
            f"The trial has no {short_name(Layer, layer)} layer, which the watch on {name} needs."
            for layer, name in lacking.items()
        )
        return replace(self, gaps=self.gaps or [Gap(cause=cause, retryable=True) for cause in causes])


def judge(store: Store, attempt: Attempt, task: str, rules: RuleSet, allowance: Allowance) -> TraceAnalysis:
    try:
        trace = store.get_trace(attempt.trace_id)
    except Corrupt as error:
        return TraceAnalysis(*attempt, [Gap(cause=str(error))], unread=True)
    if trace is None:
        return TraceAnalysis(*attempt, [Gap(cause=f"The trace {attempt.trace_id} is no longer stored.")], unread=True)
    matched = rules.judge(trace, replace(allowance, stored_skill=store.get_skill))
    redactor, facts = Redactor(trace.canaries), matched.facts
    for finding in matched.findings:
        finding.task = task
        finding.subject, finding.evidence = shown_subject(finding.subject, redactor), _shown(finding.evidence, redactor)
        finding.tool_call = _shown(finding.tool_call, redactor)
        finding.process_chain[:] = [_shown(line, redactor) for line in finding.process_chain]
    gaps = [
        Gap(cause=redactor.text(gap.cause), retryable=gap.retryable, needs_operator=gap.needs_operator)
        for gap in trace.gaps
    ]
    ended, verification = agent_exit(facts), trace.verification
    last_words = " ".join(verification.output.data.decode(errors="replace").strip().splitlines()[-3:])
    calls = [event.model_call for _, event, _ in facts.events["model_call"]]
    return TraceAnalysis(
        *attempt,
        gaps=gaps + [Gap(cause=redactor.text(failure)) for failure in matched.failures],
        findings=matched.findings,
        layers=frozenset(trace.layers),
        started=not any(never_started(facts)),
        unread=bool(matched.failures),
        exit_status=ended.status if ended and not ended.signal else None,
        missing_programs=frozenset(_shown(name, redactor) for name in _missing_programs(facts)),
        leftovers=frozenset(_shown(seen.command.name, redactor) for seen in facts.events["leftover"] if seen.command),
        untraced=frozenset(_shown(program, redactor) for program in untraced_programs(trace)),
        replaced_models=frozenset(
            (_shown(call.replaced_model, redactor), call.model) for call in calls if call.replaced_model
        ),
        removed_tools=frozenset(_shown(tool, redactor) for call in calls for tool in call.removed_tools),
        reward=verification.reward if verification.HasField("reward") else None,
        verifier_said=_shown(f"{verification.problem} {last_words}".strip(), redactor),
        refused_hosts=frozenset(_shown(host, redactor) for host in verification.refused_hosts),
        restarted_services=frozenset(_shown(name, redactor) for name in verification.restarted_services),
        observed=observe(facts, lambda text: _shown(text, redactor)),
        calls=tuple(map(_counts, calls)),
        seconds=trace.duration_us / 1e6,
        met=matched.met,
    )


def _counts(call: ModelCall) -> ModelCall:
    kept = {one.name: value for one, value in call.ListFields() if one.name.endswith("_tokens")}
    return ModelCall(model=call.model, **kept)


class AnalysisCache:
    """Keeps the analyses of recent traces, so that a baseline's traces are analysed once for all its candidates."""

    def __init__(self, store: Store, rules: RuleSet) -> None:
        self._store, self._rules = store, rules
        self._recent: LRUCache[Hashable, TraceAnalysis] = LRUCache(_MOST_CACHED)
        self._lock = threading.Lock()

    def of(self, attempt: Attempt, task: str, allowance: Allowance, allowance_key: Hashable) -> TraceAnalysis:
        """Return the attempt's analysis. Two different allowances must have different values of `allowance_key`."""
        key = attempt.trace_id, task, allowance_key
        with self._lock:
            analysis = self._recent.pop(key, None)
        # A verdict must be reproducible from the store, so a cached analysis of a damaged trace is not used.
        if not (analysis and self._store.is_intact(attempt.trace_id)):
            analysis = judge(self._store, attempt, task, self._rules, allowance)
        # A trace that could not be read may be restored later, so that result is not cached.
        if not analysis.unread:
            with self._lock:
                self._recent[key] = analysis
        return analysis


def _missing_programs(facts: Facts) -> set[str]:
    """Return the missing programs that a shell was told to run. Those that a library merely tried are left out."""
    return {c.name for c in facts.commands if c.missing and c.exec.argv and c.exec.argv[0].startswith("/usr/bin/")}


def shown_subject(text: str, redactor: Redactor) -> str:
    """A subject that is shortened ends in a digest, so that an exception for it covers no other with the same start."""
    text = redactor.text(text)
    return text if len(text) <= _MOST_CHARACTERS else f"{text[: _MOST_CHARACTERS - 32]}…{digest_of(text)[-32:]}"


def _shown(text: str, redactor: Redactor) -> str:
    """Redact the text and then shorten it. In the other order, half of an encoded canary might not be recognised."""
    text = redactor.text(text)
    return text if len(text) <= _MOST_CHARACTERS else text[:_MOST_CHARACTERS] + "…"
