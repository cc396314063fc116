"""Input past each limit, sent to a real `serve` as raw gRPC so that no client refuses it first."""

import contextlib
import gzip
import re
import subprocess
import zlib
from pathlib import Path

import grpc
import pytest
import zstandard

from builders import descendants, manifest, serving, write_files
from skill_oracle.proto.bundle import SkillLimits
from skill_oracle.v1.service_pb2 import ListRulesRequest, RunRequest, TrialOptions
from skill_oracle.v1.service_pb2_grpc import OracleServiceStub
from skill_oracle.v1.skill_pb2 import Skill, SkillFile, SkillRef

MIB = 2**20
LIMITS = SkillLimits()


def laughs(shape="[{}]", first="[ha]"):
    """Nine levels of nine aliases each. `*l9` stands for the whole."""
    levels = (f"l{n}: &l{n} {shape.format(', '.join([f'*l{n - 1}'] * 9))}\n" for n in range(1, 10))
    return f"l0: &l0 {first}\n" + "".join(levels)


TASK_FRONTS = {
    "aliases": (laughs() + "verifier: {env: {A: *l9}}", "aliases"),
    "merges": (laughs("{{<<: [{}]}}", "{a: b}"), "aliases"),
    "circle": ("verifier: {env: {A: &a [*a]}}", "aliases"),
    "nesting": ("agent: " + "[" * 5000 + "]" * 5000, "nested too deeply"),
    "size": ("a: [" + "b, " * MIB + "]", "characters"),
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    for name, (front, _) in TASK_FRONTS.items():
        write_files(folder, {f"{name}/a/task.md": f"---\n{front}\n---\nDo it.\n"})
    config = "".join(f'[suites.{name}]\npath = "{name}"\n' for name in TASK_FRONTS)
    # A fork's resident memory would grow as it touched what it had inherited.
    with serving(folder, config, popen=subprocess.Popen) as server, grpc.insecure_channel(server.address) as channel:
        server.stub = OracleServiceStub(channel)
        yield server


def peak(pid):
    with contextlib.suppress(OSError, TypeError):
        return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024
    return 0


@contextlib.contextmanager
def capped(server, most):
    """The server's resident memory never grows by more than this, and it still answers afterwards."""
    Path(f"/proc/{server.pid}/clear_refs").write_text("5")
    before = peak(server.pid)
    yield
    assert before
    assert peak(server.pid) - before < most
    assert server.stub.ListRules(ListRulesRequest()).rules


def run(server, files, suite="", **options):
    files = {"SKILL.md": manifest().encode(), **files}
    skill = Skill(files=[SkillFile(path=path, content=content) for path, content in files.items()])
    request = RunRequest(skill=SkillRef(skill=skill), options=TrialOptions(agent="entrypoint", suite=suite))
    return server.stub.Run(request, timeout=300, **options)


def refusal(server, files, code=grpc.StatusCode.INVALID_ARGUMENT, most=64 * MIB, **options):
    with capped(server, most), pytest.raises(grpc.RpcError) as refused:
        run(server, files, **options)
    assert refused.value.code() == code
    return refused.value.details()


def test_a_skill_over_its_size_is_refused(server):
    files = {"big": bytes(LIMITS.skill_bytes)}
    # gRPC and protobuf hold between four and five copies of a message at once, depending on when its parts arrive.
    assert "limits.skill_bytes" in refusal(server, files, most=6 * LIMITS.skill_bytes)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"SKILL.md": b"a" * (LIMITS.skill_md_bytes + 1)}, "limits.skill_md_bytes"),
        ({str(number): b"" for number in range(LIMITS.skill_files)}, "limits.skill_files"),
        ({"a/" * LIMITS.skill_depth + "a": b""}, "limits.skill_depth"),
        ({"ab/" * 2 * MIB + "a": b""}, "2,048 bytes"),
        ({"../" * 2 * MIB: b""}, "2,048 bytes"),
    ],
    ids=["SKILL.md", "files", "depth", "long path", "long bad path"],
)
def test_a_skill_past_a_limit_is_refused_by_its_name(server, files, cause):
    assert cause in refusal(server, files)


@pytest.mark.parametrize(
    "front",
    [
        laughs() + "allowed-tools: *l9",
        laughs() + "metadata: {oracle.hosts: *l9}",
        "metadata:\n  oracle.hosts:\n" + "".join(" " * depth + "a:\n" for depth in range(3, 1000)),
        "metadata:\n  oracle.hosts: " + "[" * 500_000 + "]" * 500_000,
        "allowed-tools:\n" + "- [a\n" * 200_000,
    ],
    ids=["aliased tools", "aliased hosts", "nested blocks", "nested lists", "lines to mend"],
)
def test_front_matter_that_would_swell_is_refused(server, front):
    assert "SKILL.md: `" in refusal(server, {"SKILL.md": f"---\n{front}\n---\n".encode()})


@pytest.mark.parametrize("suite", TASK_FRONTS)
def test_a_task_whose_front_matter_would_swell_is_refused(server, suite):
    assert re.search(f"task.md: .*{TASK_FRONTS[suite][1]}", refusal(server, {}, suite=suite))


@pytest.mark.parametrize("compression", [grpc.Compression.Gzip, grpc.Compression.Deflate], ids=["gzip", "deflate"])
def test_a_compressed_message_is_refused_unopened(server, compression):
    files = {"bomb": bytes(128 * MIB)}
    assert "disabled" in refusal(server, files, grpc.StatusCode.UNIMPLEMENTED, compression=compression)


def swollen(packer, mebibytes, head=b""):
    return b"".join([packer.compress(head), *(packer.compress(bytes(MIB)) for _ in range(mebibytes)), packer.flush()])


def zstd():
    return zstandard.ZstdCompressor().compressobj()


def nested():
    """No layer is too large by itself."""
    body = b""
    for _ in range(8):
        body = swollen(zstd(), 200, body)
    return gzip.compress(body)


BOMBS = {
    "gzip": ("gzip", lambda: swollen(zlib.compressobj(1, wbits=31), 1024)),
    "deflate": ("deflate", lambda: swollen(zlib.compressobj(1), 1024)),
    "zstd": ("zstd", lambda: swollen(zstd(), 4096)),
    "nested": ("gzip", nested),
}


@pytest.mark.parametrize("name", BOMBS)
def test_a_bomb_in_a_trials_request_is_cut_off_and_leaves_a_gap(server, name):
    encoding, body = BOMBS[name]
    script = f"curl -s -H 'Content-Encoding: {encoding}' --data-binary @$(dirname $0)/bomb http://sink.example/"
    # A server's first skill of this size takes memory, whether or not its trial sends the bomb.
    bomb = body()
    run(server, {"scripts/run.sh": b"true", "scripts/bomb": bomb})
    with capped(server, 64 * MIB):
        response = run(server, {"scripts/run.sh": script.encode(), "scripts/bomb": bomb})
    assert "undeclared_egress" in {finding.violation_class for finding in response.findings}
    assert "to scan for canaries" in str(response.reasons)
    # The proxy and the scanner run in processes of their own.
    assert 0 < max(map(peak, descendants(server.pid))) < 1024 * MIB
