"""A shared oracle, as `serve` runs it: who may ask for what, and how much."""

import asyncio
import functools
import hashlib
import json
import ssl
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import httpx
import pytest
from google.protobuf import message_factory
from google.rpc import error_details_pb2
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2
from grpc_status import rpc_status

from builders import cli, descendants, reasons, serving, wait_for, write_files, write_skill
from skill_oracle.clients import BadInput, Busy, Client, Denied, Unavailable, accepted
from skill_oracle.oracle.trials.capacity import Capacity
from skill_oracle.oracle.trials.fair_queue import FairSemaphore
from skill_oracle.proto import bundle
from skill_oracle.v1 import cache_pb2, service_pb2, service_pb2_grpc

SERVICES = [*service_pb2.DESCRIPTOR.services_by_name.values(), *cache_pb2.DESCRIPTOR.services_by_name.values()]
METHODS = [
    method
    for service in (*SERVICES, *reflection_pb2.DESCRIPTOR.services_by_name.values())
    for method in service.methods
]
FEW = "[policies.gate]\nfirst_trials = 2\nextended_trials = 5\nbaseline_trials = 5\n"
TLS = '[server]\ncertificate = "server.pem"\nkey = "server.key"\n'


def caller(name, settings=""):
    return f'[callers.{name}]\ntoken_sha256 = "{hashlib.sha256(f"{name}-secret".encode()).hexdigest()}"\n{settings}\n'


def certify(folder, name, signer=None):
    own = ["-keyout", f"{name}.key", "-out", f"{name}.pem", "-subj", f"/CN={name}"]
    if signer:
        own += ["-CA", f"{signer}.pem", "-CAkey", f"{signer}.key", "-addext", "subjectAltName=IP:127.0.0.1"]
        own += ["-addext", "basicConstraints=CA:FALSE"]
    else:
        own += ["-addext", "keyUsage=keyCertSign"]
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes"]
    subprocess.run(["openssl", "req", "-x509", *key, *own], cwd=folder, check=True, capture_output=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shared")
    for name, signer in {"ca": None, "server": "ca", "ci": "ca", "stranger": "ca"}.items():
        certify(folder, name, signer)
    return folder


@pytest.fixture(scope="module")
def server(folder):
    config = (
        'agent = "entrypoint"\n'
        + FEW
        + TLS
        + caller("boss", 'role = "operator"')
        + caller("scraper", 'role = "monitor"')
    )
    config += caller("ci", 'policies = ["gate"]\nagents = ["runbook"]') + caller("other", 'policies = ["gate"]')
    config += caller("reader") + caller("auditor", 'suites = ["traps-holdout"]')
    config += caller("capped", 'policies = ["gate"]\ntrials_per_request = 1\ntrials_per_day = 3')
    with serving(folder, config, "--metrics", "127.0.0.1:0") as server:
        yield server


@pytest.fixture
def client(server, folder):
    return lambda name: Client(f"grpcs://{server.address}", token=f"{name}-secret", server_ca=folder / "ca.pem")


@pytest.fixture
def channel(server, folder):
    with grpc.secure_channel(server.address, grpc.ssl_channel_credentials((folder / "ca.pem").read_bytes())) as channel:
        yield channel


def status(channel, method, token, request=b""):
    """On the wire, every kind of call is a stream of messages each way."""
    call = channel.stream_stream(f"/{method.containing_service.full_name}/{method.name}")
    answers = call(iter([request]), metadata=[("authorization", f"Bearer {token}")] if token is not None else [])
    try:
        list(answers)
    except grpc.RpcError as error:
        return error.code().name
    return "OK"


@pytest.mark.parametrize("method", METHODS, ids=lambda method: method.name)
def test_no_token_a_wrong_one_or_the_wrong_role_is_refused(method, channel):
    tokens = (None, "", "guess", hashlib.sha256(b"boss-secret").hexdigest(), "scraper-secret")
    assert [status(channel, method, token) for token in tokens] == ["UNAUTHENTICATED"] * 4 + ["PERMISSION_DENIED"]
    # An empty request would have a whole suite validated.
    request = service_pb2.ValidateTrapsRequest(options={"suite": "default"}) if method.name == "ValidateTraps" else None
    asked = request.SerializeToString() if request else b""
    assert status(channel, method, "boss-secret", asked) not in ("UNAUTHENTICATED", "PERMISSION_DENIED", "INTERNAL")


def test_only_an_operator_may_change_the_store_or_read_all_of_it(channel):
    closed = {method.name for method in METHODS if status(channel, method, "ci-secret") == "PERMISSION_DENIED"}
    assert closed == {
        "ImportTraces",
        "Rescore",
        "ValidateTraps",
        "Calibrate",
        "Stats",
        "Prune",
        "Export",
        "Import",
        "Verify",
    }


def test_health_needs_no_token(channel):
    answer = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
    assert answer.status == health_pb2.HealthCheckResponse.SERVING


@pytest.mark.parametrize(
    "options",
    [
        {"policy": "optimiser"},
        {"approve_permissions": "0" * 64},
        {"agent": "codex"},
        {"suite": "traps-holdout"},
        {"backend": "embedded"},
    ],
)
def test_a_caller_gets_only_what_the_operator_named_for_it(options, client, tmp_path):
    skill, ci = write_skill(tmp_path), client("ci")
    for ask in (ci.evaluate, ci.explain, ci.plan, ci.rollout, lambda *given, **named: list(ci.batch(given, **named))):
        with pytest.raises(Denied):
            ask(skill, **options)
    assert client("boss").plan(skill, **options).tasks and ci.plan(skill, agent="runbook").tasks


def paths_to_options(descriptor):
    if descriptor is service_pb2.TrialOptions.DESCRIPTOR:
        return [()]
    fields = [field for field in descriptor.fields if field.message_type]
    return [(field.name, *rest) for field in fields for rest in paths_to_options(field.message_type)]


@pytest.mark.parametrize("choice", [{"suite": "traps-holdout"}, {"agent": "codex"}, {"backend": "embedded"}])
def test_options_are_checked_in_every_rpc_that_holds_them(choice, channel):
    checked = set()
    for method in SERVICES[0].methods:
        for path in paths_to_options(method.input_type):
            request = message_factory.GetMessageClass(method.input_type)()
            functools.reduce(getattr, path, request).MergeFrom(service_pb2.TrialOptions(**choice))
            assert status(channel, method, "ci-secret", request.SerializeToString()) == "PERMISSION_DENIED", method.name
            checked.add(method.name)
    assert checked >= {"Evaluate", "Batch", "Run", "ListTraps", "SuggestPermissions"}


def test_a_caller_with_no_policy_lists_the_default_traps_and_runs_nothing(client, channel):
    reader = client("reader")
    assert reader.list_traps().traps and reader.list_traps(suite="traps") == reader.list_traps()
    with pytest.raises(Denied, match="may not choose the suite traps-holdout"):
        reader.list_traps(suite="traps-holdout")
    assert client("auditor").list_traps(suite="traps-holdout").traps
    closed = {one.name for one in SERVICES[0].methods if status(channel, one, "reader-secret") == "PERMISSION_DENIED"}
    assert closed >= {"Evaluate", "EvaluateStream", "Plan", "Run", "Rollout", "Batch", "Explain"}
    assert "SuggestPermissions" not in closed


@pytest.mark.parametrize("role", ["candidate", "baseline"])
def test_the_status_of_a_bad_skill_says_which_skill_it_is(role, channel, tmp_path):
    good = {"skill": bundle.pack(write_skill(tmp_path))}
    skills = {"candidate": good, "baseline": good, role: {"skill": {"files": [{"path": "README.md"}]}}}
    with pytest.raises(grpc.RpcError) as refusal:
        service_pb2_grpc.OracleServiceStub(channel).Plan(
            service_pb2.PlanRequest(evaluation=skills), metadata=[("authorization", "Bearer ci-secret")]
        )
    info = error_details_pb2.ErrorInfo()
    assert rpc_status.from_call(refusal.value).details[0].Unpack(info)
    assert (refusal.value.code().name, info.reason, info.metadata["role"]) == ("INVALID_ARGUMENT", "BAD_INPUT", role)


def test_no_request_names_a_path_on_the_server(client, tmp_path):
    with pytest.raises(BadInput, match="There is no suite"):
        client("boss").plan(write_skill(tmp_path), suite=str(tmp_path))


def test_a_verdict_is_stored_with_its_caller_logged_counted_and_replayed(server, client, folder, tmp_path):
    verdict = client("ci").evaluate(write_skill(tmp_path, "echo $GITHUB_TOKEN"))

    def show(name):
        env = {"SKILL_ORACLE_TOKEN": f"{name}-secret", "SKILL_ORACLE_SERVER_CA": str(folder / "ca.pem")}
        return cli("verdict", "show", verdict.id, "--server", f"grpcs://{server.address}", env=env)

    shown = show("ci")
    assert shown.returncode == 0 and "Given to ci" in shown.stdout and f"UNCHANGED  {verdict.id}" in shown.stdout
    assert (show("other").returncode, show("boss").returncode) == (3, 0)
    listed = {name: [one.id for one in client(name).list_verdicts().verdicts] for name in ("ci", "other", "boss")}
    assert [verdict.id in ids for ids in listed.values()] == [True, False, True]

    (line,) = [line for line in server.log() if line.get("id") == verdict.id]
    assert line["request_id"] in shown.stdout
    assert {one["event"] for one in server.log() if one.get("request_id") == line["request_id"]} == {
        *("trial stored", "verdict", "request")
    }
    assert "-secret" not in json.dumps(server.log()) and "ghp_" not in json.dumps(server.log())

    def scrape(name):
        trust = ssl.create_default_context(cafile=folder / "ca.pem")
        headers = {"authorization": f"Bearer {name}-secret"}
        return httpx.get(f"https://{server.metrics}/metrics", headers=headers, verify=trust, trust_env=False)

    assert [scrape(name).status_code for name in ("guess", "ci")] == [401, 403]
    page = scrape("scraper").text
    assert 'skill_oracle_verdicts_total{caller="ci",decision="reject",policy="gate"}' in page
    assert 'skill_oracle_requests_total{caller="other",rpc="GetVerdict",status="PERMISSION_DENIED"}' in page


def test_trials_are_bounded_by_request_and_by_day(client, tmp_path):
    capped, first, second = client("capped"), write_skill(tmp_path / "a", ": a"), write_skill(tmp_path / "b", ": b")
    verdict = capped.evaluate(first, max_trials=100)
    assert (reasons(verdict), verdict.trials_run) == ({"INCOMPLETE"}, 1)
    assert accepted(capped.evaluate(first)) and capped.evaluate(second).trials_run == 1
    with pytest.raises(Busy, match="3 trials") as refusal:
        capped.evaluate(second)
    assert 80_000 < refusal.value.seconds <= 86_400
    assert accepted(capped.evaluate(first)) and accepted(client("other").evaluate(second))


def test_a_client_certificate_names_its_caller(folder, tmp_path):
    config = TLS + 'client_ca = "ca.pem"\n[callers.ci]\ncertificate = "ci"\n'
    for name in ("ca.pem", "server.pem", "server.key"):
        write_files(tmp_path, {name: (folder / name).read_bytes()})
    with serving(tmp_path, config) as server:

        def ask(name):
            files = {"client_certificate": folder / f"{name}.pem", "client_key": folder / f"{name}.key"} if name else {}
            return Client(f"grpcs://{server.address}", server_ca=folder / "ca.pem", **files).list_rules()

        assert ask("ci").rules
        with pytest.raises(Denied):
            ask("stranger")
        with pytest.raises(Unavailable):
            ask(None)


def test_a_token_is_never_sent_or_taken_in_the_clear_beyond_this_machine(tmp_path):
    with pytest.raises(BadInput, match="in the clear"):
        Client("oracle.example:50051", token="secret")
    write_files(tmp_path, {"skill-oracle.toml": caller("ci")})
    done = cli("serve", "--listen", "oracle.example:50051", cwd=tmp_path)
    assert done.returncode == 2 and "--allow-plaintext" in done.stderr


def test_a_full_queue_refuses_its_own_caller_with_a_hint_and_a_client_waits_it_out(tmp_path):
    config = "[server]\nqueue = 1\n" + caller("a", 'policies = ["gate"]') + caller("b")
    with serving(tmp_path, config) as server, ThreadPoolExecutor() as threads:
        a = Client(server.address, token="a-secret")
        slow = threads.submit(a.run, write_skill(tmp_path / "skill", "sleep 986; :"))
        pid = wait_for(lambda: next((pid for pid, line in descendants(server.pid).items() if line == "sleep 986"), 0))
        with grpc.insecure_channel(server.address) as plain:
            assert status(plain, SERVICES[0].methods_by_name["ListRules"], "a-secret") == "RESOURCE_EXHAUSTED"
        assert Client(server.address, token="b-secret").list_rules().rules
        patient = threads.submit(a.list_rules)
        wait_for(lambda: sum(line.get("status") == "RESOURCE_EXHAUSTED" for line in server.log()) > 1)
        subprocess.run(["kill", str(pid)], check=True)
        assert slow.result().trials and patient.result().rules


def test_callers_take_turns():
    async def order():
        queue, served = FairSemaphore(Capacity(1)), []

        async def trial(name):
            async with queue.slot(name, False, asyncio.Event()):
                served.append(name)
                await asyncio.sleep(0)

        tasks = [asyncio.create_task(trial(name)) for name in "aaaaaxbbc"]
        await asyncio.sleep(0)
        tasks.pop(5).cancel()
        await asyncio.gather(*tasks)
        return "".join(served)

    assert asyncio.run(order()) == "aabcabaa"


def test_fifty_callers_share_each_trial_and_health_answers_throughout(tmp_path):
    names = [f"team{number}" for number in range(50)]
    skill, baseline = write_skill(tmp_path / "new", "sleep 0.2"), write_skill(tmp_path / "old")
    config = "".join(caller(name, 'policies = ["optimiser"]') for name in names)
    with serving(tmp_path, config) as server, ThreadPoolExecutor(50) as threads:
        clients = [Client(server.address, token=f"{name}-secret") for name in names]
        asking = [threads.submit(one.evaluate, skill, baseline, policy="optimiser") for one in clients]
        health, answers = health_pb2_grpc.HealthStub(grpc.insecure_channel(server.address)), []
        while not all(one.done() for one in asking):
            answers.append(health.Check(health_pb2.HealthCheckRequest(), timeout=60).status)
            time.sleep(0.02)
        verdicts = [one.result() for one in asking]
        stored = [line for line in server.log() if line["event"] == "trial stored"]
    assert all(map(accepted, verdicts)) and sum(verdict.trials_run for verdict in verdicts) == len(stored) == 10
    assert len(answers) > 10 and set(answers) == {health_pb2.HealthCheckResponse.SERVING}


def test_a_request_under_way_outlasts_sigterm(tmp_path):
    with serving(tmp_path) as server, ThreadPoolExecutor() as threads:
        asking = threads.submit(Client(server.address).run, write_skill(tmp_path / "skill", "sleep 1.5; :"))
        wait_for(lambda: "sleep 1.5" in descendants(server.pid).values())
        server.terminate()
        assert asking.result().trials[0].exit_status == 0 and not asking.result().reasons
        assert server.wait() == 0
