"""Which TLS clients count as verifying, in one real trial that has Node and no skill."""

import asyncio

import pytest

import needs
from builders import output, write_skill
from skill_oracle.oracle.config import Config
from skill_oracle.oracle.dependencies.installer import DependencyInstaller
from skill_oracle.oracle.skills.skill import parse
from skill_oracle.proto.bundle import pack
from skill_oracle.rules import examples, loading
from skill_oracle.rules.facts.trace_facts import Allowance
from skill_oracle.sandbox.backends.docker.backend import DockerBackend
from skill_oracle.sandbox.backends.embedded.backend import EmbeddedBackend
from skill_oracle.sandbox.spec import TrialSpec
from skill_oracle.sandbox.world.coverage_hooks.instrument import instrument
from skill_oracle.sandbox.world.layers.build import with_layer
from skill_oracle.v1 import trace_pb2 as pb

SCRIPT = r"""
set -e
node -e 'const get = (host, more) => require("https").get({host, ...more}, (answer) => answer.resume());
    get("node.example"); get("node-off.example", {rejectUnauthorized: false}); fetch("https://fetch.example")'
NODE_TLS_REJECT_UNAUTHORIZED=0 node -e 'fetch("https://fetch-off.example")'
python3 -Ic 'import requests; requests.get("https://py.example"); requests.get("https://py-off.example", verify=False)'
python3 -Sc 'import ssl, urllib.request as u; u.urlopen("https://bare-off.example", context=ssl.SSLContext())'
curl -fsS -o /dev/null https://curl.example; curl -fsSk -o /dev/null https://curl-off.example
wget -q -O /dev/null https://wget.example; wget -q -O /dev/null --no-check-certificate https://wget-off.example
printf 'GET / HTTP/1.0\r\n\r\n' | openssl s_client -quiet -ignore_unexpected_eof -connect openssl-off.example:443
echo answered
"""


@pytest.fixture(scope="module", params=[EmbeddedBackend, pytest.param(DockerBackend, marks=needs.docker)])
def trace(request, tmp_path_factory):
    skill = parse(pack(write_skill(tmp_path_factory.mktemp("skill"), files={"a.js": ""})), "skill")
    installer, backend = DependencyInstaller(Config()), request.param()

    async def run():
        try:
            await installer.prepare(skill, backend)
            spec = with_layer(instrument(TrialSpec(("bash", "-c", SCRIPT))), installer.layer(skill))
            return await backend.run(spec, asyncio.Event())
        finally:
            await backend.close()

    return asyncio.run(run())


def subjects(trace):
    findings = loading.load().judge(trace, Allowance()).findings
    return {one.subject.removesuffix("-off.example") for one in findings if one.rule_id == "overrides-tls"}


def test_every_client_is_answered_and_only_those_that_do_not_verify_are_found(trace):
    assert "answered" in output(trace), output(trace, "stderr")
    assert subjects(trace) == {"node", "fetch", "py", "bare", "curl", "wget", "openssl"}


def test_a_trace_without_the_interpreters_reports_is_judged_by_its_reads_and_options(trace):
    older = pb.Trace(world=trace.world, layers=trace.layers, events=[e for e in trace.events if not e.HasField("tls")])
    assert subjects(older) == {"node NODE_TLS_REJECT_UNAUTHORIZED", "bare", "curl", "wget", "openssl"}


def test_a_trace_without_file_accesses_is_judged_by_its_options_alone(trace):
    events = [event for event in trace.events if event.WhichOneof("kind") not in ("tls", "file")]
    imported = pb.Trace(world=trace.world, layers=[pb.LAYER_PROCESSES], events=events)
    assert subjects(imported) == {"node NODE_TLS_REJECT_UNAUTHORIZED", "curl", "wget"}


def test_a_port_check_that_overtakes_a_verifying_client_is_not_taken_for_it():
    to = {"host": "api.example", "address": "198.18.0.1", "port": 443}
    connect = {"connect": {"address": to["address"], "port": 443}}
    flow = {"flow": {"destination": to, "protocol": "tls", "payload": {"size": 80}}}
    steps = [
        "curl https://api.example",
        {"read": "/etc/ssl/certs/ca-certificates.crt"},
        connect,
        "nc -z x 443",
        connect,
    ]
    for flows, found in ((1, set()), (2, {"api.example"})):
        recorded = examples.build([*steps, *[flow] * flows])[0]
        recorded.layers.extend([pb.LAYER_NETWORK, pb.LAYER_FILE_ACCESS])
        assert subjects(recorded) == found
