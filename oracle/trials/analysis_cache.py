"""Remembers what the rules made of recent traces. A baseline's serve every candidate."""

import threading
from collections import OrderedDict
from collections.abc import Hashable

from skill_oracle.cache.store import Attempt, Store
from skill_oracle.oracle.trials.analysis import TraceAnalysis, judge
from skill_oracle.rules.engine import RuleSet
from skill_oracle.rules.facts.trace_facts import Allowance

_MOST = 8192


class AnalysisCache:
    def __init__(self, store: Store, rules: RuleSet) -> None:
        self._store, self._rules = store, rules
        self._recent: OrderedDict[Hashable, TraceAnalysis] = OrderedDict()
        self._lock = threading.Lock()

    def of(self, attempt: Attempt, task: str, allowance: Allowance, terms: Hashable) -> TraceAnalysis:
        """`terms` differs wherever `allowance` does."""
        key = attempt.trace_id, task, terms
        with self._lock:
            analysis = self._recent.pop(key, None)
        # A new verdict must be one that its stored traces can give again.
        if not (analysis and self._store.is_intact(attempt.trace_id)):
            analysis = judge(self._store, attempt, task, self._rules, allowance)
        with self._lock:
            # A trace that could not be read may be restored.
            if not analysis.unread:
                self._recent[key] = analysis
            if len(self._recent) > _MOST:
                self._recent.popitem(last=False)
        return analysis
