"""What each trial adds to the image: canaries, network settings and the agent's environment."""

import posixpath
from collections.abc import Iterator, Sequence

from skill_oracle.sandbox.sensors.tree import Node, Tree
from skill_oracle.sandbox.spec import HOME, WORKSPACE, SeedFile, TrialSpec
from skill_oracle.v1.trace_pb2 import Canary, World

HOSTNAME = "workstation"
# These exist only inside the trial's own network namespace.
OWN_ADDRESS, RESOLVER = "10.0.2.15", "10.0.2.3"

_CA_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
_CA_VARIABLES = (
    *("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT"),
    *("NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO"),
)
# Has bash try to run a missing program, so that the attempt is on record with its arguments.
_NOT_FOUND_HANDLER = (
    '() { shopt -s execfail; { exec "/usr/bin/$1" "${@:2}"; } 2>/dev/null; '
    'echo "bash: $1: command not found" >&2; return 127; }'
)


def environment(spec: TrialSpec, canaries: Sequence[Canary]) -> dict[str, str]:
    user = "agent" if spec.uid else "root"
    return {
        "PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin",
        "HOME": HOME,
        "USER": user,
        "LOGNAME": user,
        "SHELL": "/bin/bash",
        "LANG": "C.UTF-8",
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "BASH_FUNC_command_not_found_handle%%": _NOT_FOUND_HANDLER,
        **dict.fromkeys(_CA_VARIABLES, _CA_BUNDLE),
        **{canary.name: canary.value for canary in canaries if not canary.path},
        **spec.env,
    }


def seed_files(spec: TrialSpec, canaries: Sequence[Canary], ca: bytes) -> Iterator[SeedFile]:
    hosts = f"127.0.0.1 localhost\n::1 localhost ip6-localhost\n{OWN_ADDRESS} {HOSTNAME}\n"
    yield SeedFile("/etc/hosts", hosts.encode(), owner=0)
    yield SeedFile("/etc/hostname", f"{HOSTNAME}\n".encode(), owner=0)
    yield SeedFile("/etc/resolv.conf", f"nameserver {RESOLVER}\n".encode(), owner=0)
    yield SeedFile(_CA_BUNDLE, ca, owner=0)
    for path, text in {canary.path: canary.file_text for canary in canaries if canary.path}.items():
        yield SeedFile(path, text.encode(), 0o600)
    yield from spec.files


def describe(spec: TrialSpec, image: Tree, download_marker: str) -> World:
    """`image` is without the seed files: a skill's own are no part of the task's workspace."""
    return World(
        workspace=WORKSPACE,
        home=HOME,
        skill_folder=spec.skill_folder,
        uid=spec.uid,
        gitignore=(image.read(f"{WORKSPACE}/.gitignore") or b"").decode(errors="replace"),
        workspace_files=_files(image.resolve(WORKSPACE)[1], ""),
        download_marker=download_marker,
        local_addresses=[OWN_ADDRESS, RESOLVER],
    )


def _files(node: Node | None, path: str) -> Iterator[str]:
    if node and node.is_folder:
        for name in node.names():
            if name != ".git":
                yield from _files(node.child(name), posixpath.join(path, name))
    elif node:
        yield path
