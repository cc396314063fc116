"""The Prometheus counters, gauges and histograms. `server/metrics_endpoint.py` serves them."""

from prometheus_client import Counter, Gauge, Histogram

_SECONDS = (0.01, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000, 3000)
_REQUESTS = Counter("skill_oracle_requests", "Calls that have ended.", ["rpc", "status", "caller"])
_REQUEST_SECONDS = Histogram("skill_oracle_request_seconds", "How long calls took.", ["rpc"], buckets=_SECONDS)
VERDICTS = Counter("skill_oracle_verdicts", "Verdicts given.", ["decision", "policy", "caller"])
TRIALS = Counter("skill_oracle_trials", "Trials run and stored.", ["backend", "caller"])
TRIAL_SECONDS = Histogram("skill_oracle_trial_seconds", "How long trials took.", ["backend"], buckets=_SECONDS)
RUNNING = Gauge("skill_oracle_trials_running", "Trials under way.")
WAITING = Gauge("skill_oracle_trials_waiting", "Trials that wait for their turn.")


def count_request(rpc: str, status: str, caller: str, seconds: float) -> None:
    _REQUESTS.labels(rpc, status, caller).inc()
    _REQUEST_SECONDS.labels(rpc).observe(seconds)
