"""What a stranger's large request, and many identical requests, cost the service."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from builders import write_skill
from skill_oracle.cache.sqlite import SqliteStore
from skill_oracle.clients import accepted

FEW = {"gate": {"first_trials": 1, "extended_trials": 5, "baseline_trials": 5}}


@pytest.fixture
def health(address):
    with grpc.insecure_channel(address) as channel:
        yield health_pb2_grpc.HealthStub(channel)


@pytest.mark.parametrize("size", [2**11, 2**25])
@pytest.mark.parametrize("method", ["Check", "Watch"])
def test_a_large_health_check_is_refused(health, method, size):
    with pytest.raises(grpc.RpcError) as caught:
        next(getattr(health, method)(health_pb2.HealthCheckRequest(service="x" * size)))
    assert caught.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED


def test_a_small_health_check_is_read(health):
    assert next(health.Watch(health_pb2.HealthCheckRequest())).status == health_pb2.HealthCheckResponse.SERVING
    with pytest.raises(grpc.RpcError) as caught:
        health.Check(health_pb2.HealthCheckRequest(service="another"))
    assert caught.value.code() == grpc.StatusCode.NOT_FOUND


def test_identical_requests_at_once_share_one_verdict(start, tmp_path):
    oracle, skill = start(policies=FEW, agent="entrypoint"), write_skill(tmp_path / "skill")
    with ThreadPoolExecutor(16) as threads:
        verdicts = list(threads.map(lambda _: oracle.evaluate(skill), range(200)))
    assert all(map(accepted, verdicts)) and sum(verdict.trials_run for verdict in verdicts) == 1
    assert len({verdict.id for verdict in verdicts}) == SqliteStore(tmp_path / "cache").stats().counts.verdicts == 1
    assert oracle.evaluate(skill, label="another").id != verdicts[0].id
