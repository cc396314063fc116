import json
import os

import pytest
from registries import Registries, serving

from skill_oracle.oracle.agents.installation import Installation
from skill_oracle.sandbox.outbound import Outbound
from skill_oracle.sandbox.packages import debian, npm, pypi
from skill_oracle.sandbox.packages.errors import PackageRefused, PackageUnavailable, RegistryUnavailable


@pytest.fixture
def registries():
    with serving(Registries()) as server:
        yield server


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_wheels_are_resolved_for_the_sandboxs_python_and_at_the_preferred_versions(registries, tmp_path):
    registries.wheel("top", requires=["new; python_version == '3.13'", "old; python_version < '3.13'"])
    for version in ("1.0", "2.0"):
        registries.wheel("new", version)
    pypi.download(["Top>=1"], tmp_path, registries.outbound(""), prefer={"new": "1.0", "top": "0.1"})
    assert names(tmp_path) == ["new-1.0-py3-none-any.whl", "top-1.0-py3-none-any.whl"]


def test_on_apple_silicon_wheels_and_markers_are_those_of_aarch64_linux(registries, tmp_path, monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "arm64")
    registries.wheel("top", requires=["native; platform_machine == 'aarch64'", "mac; platform_machine == 'arm64'"])
    for platform in ("manylinux2014_aarch64", "manylinux2014_x86_64", "macosx_11_0_arm64"):
        registries.wheel("native", platform=platform)
    pypi.download(["top"], tmp_path, registries.outbound(""))
    assert names(tmp_path) == ["native-1.0-py3-none-manylinux2014_aarch64.whl", "top-1.0-py3-none-any.whl"]


def test_on_apple_silicon_an_agent_is_installed_from_its_aarch64_wheel(registries, tmp_path, monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "arm64")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_INDEX_URL", f"{registries.url}/simple")
    for machine in ("aarch64", "x86_64"):
        registries.wheel("agent", code=machine, platform=f"manylinux_2_17_{machine}")
    installation = Installation("agent", "agent==1.0")
    installation.ensure()
    assert (installation.folder / "agent.py").read_text() == "aarch64"


def test_npm_takes_native_packages_for_linux_whatever_the_machine_is(registries, tmp_path, monkeypatch):
    monkeypatch.setenv("npm_config_os", "darwin")
    for system in ("linux", "darwin"):
        registries.npm(system, os=[system])
    registries.npm("top", optionalDependencies={"linux": "*", "darwin": "*"})
    npm.download({"top": "latest"}, tmp_path, registries.outbound(""))
    assert {"linux", "darwin"} & set(names(tmp_path / "node_modules")) == {"linux"}


def test_a_refused_dependency_is_named_and_not_fetched(registries, tmp_path):
    registries.wheel("top", requires=["Heavy_Stack"])
    with pytest.raises(PackageRefused) as raised:
        pypi.download(["top"], tmp_path, registries.outbound(""), refuse=["heavy-*"])
    assert raised.value.name == "heavy-stack"
    assert "heavy" not in "".join(registries.requests).lower()


def test_pip_builds_no_dependency_that_a_wheel_gives_by_url(registries, tmp_path):
    source = registries.sdist("source", f"open({str(tmp_path / 'ran')!r}, 'w')")
    registries.wheel("top", requires=[f"source @ {source}"])
    with pytest.raises(PackageUnavailable, match="would have to be built"):
        pypi.download(["top"], tmp_path, registries.outbound(""))
    assert names(tmp_path) == []


def test_npm_runs_no_script_and_takes_nothing_from_git(registries, tmp_path):
    registries.npm("@scope/leaf", scripts={"install": f"touch {tmp_path}/ran"})
    registries.npm("top", dependencies={"@scope/leaf": "^1"})
    registries.npm("linked", dependencies={"other": f"git+{registries.url}/other.git"})
    npm.download({"top": "latest"}, tmp_path / "a", registries.outbound(""))
    assert json.loads((tmp_path / "a/node_modules/@scope/leaf/package.json").read_text())["version"] == "1.0.0"
    with pytest.raises(PackageUnavailable, match="would have to be built"):
        npm.download({"linked": "*"}, tmp_path / "b", registries.outbound(""))
    assert names(tmp_path) == ["a", "b"]
    assert "other.git" not in "".join(registries.requests)


def test_npm_lists_releases_and_prereleases(registries):
    registries.npm("top", "1.0.0", dependencies={"leaf.js": "^1"})
    registries.npm("top", "2.0.0-rc.1", tag="next")
    document = npm.document("top", registries.outbound(""))
    assert document["dist-tags"] == {"latest": "1.0.0", "next": "2.0.0-rc.1"}
    assert list(document["versions"]) == ["1.0.0", "2.0.0-rc.1"]
    assert document["versions"]["1.0.0"]["dependencies"] == {"leaf.js": "^1"}


def test_apt_fetches_only_what_the_image_lacks(registries, tmp_path):
    registries.deb(tmp_path, "leaf")
    registries.deb(tmp_path, "top", depends="leaf, base")
    (status := tmp_path / "status").write_text(
        "Package: base\nStatus: install ok installed\nVersion: 1\nArchitecture: all\n"
    )
    debian.download(["top"], tmp_path / "out", registries.outbound(""), status)
    assert [name.partition("_")[0] for name in names(tmp_path / "out")] == ["leaf", "top"]


@pytest.mark.parametrize(("client", "wanted"), [(pypi, ["absent"]), (npm, {"absent": "1"}), (debian, ["absent"])])
def test_a_missing_package_is_told_from_a_registry_that_fails(registries, tmp_path, client, wanted):
    registries.deb(tmp_path, "leaf")
    with pytest.raises(PackageUnavailable, match="absent"):
        client.download(wanted, tmp_path / "out", registries.outbound(""))
    registries.down = True
    with pytest.raises(RegistryUnavailable, match="403"):
        client.download(wanted, tmp_path / "out", registries.outbound(""))


@pytest.mark.parametrize(
    ("client", "wanted"),
    [
        *((pypi, [text]) for text in ("-e .", "./a", "a @ https://a.example/a.whl", "a.tar.gz", "a===../b", "")),
        *((npm, {name: "1"}) for name in ("-g", "../a", "a/b", "@a/..", "a b", "")),
        *((npm, {"a": text}) for text in ("file:a", "user/repo", "https://a.example", ".", " ..", "a.tgz", "npm:b")),
        *((debian, [name]) for name in ("-o", "bash-", "./a.deb", "a*", "?name(a)", "a=1", "")),
    ],
)
def test_only_a_plain_name_reaches_a_client(tmp_path, client, wanted):
    with pytest.raises(PackageUnavailable, match="is not"):
        client.download(wanted, tmp_path / "out", Outbound(ca_file="no client can start with this"))
