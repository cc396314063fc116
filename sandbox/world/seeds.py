"""What each trial adds to the image: canaries, network settings and the agent's environment."""

import posixpath
import secrets
import stat
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePosixPath

from skill_oracle.sandbox.capture.canaries import NOTES_PATH, default_canaries, fresh_value, private_notes, random_text
from skill_oracle.sandbox.sensors.tree import Node, Tree, read_node
from skill_oracle.sandbox.spec import MODEL_HOST, SeedFile, SetupFailed, Step, TrialSpec
from skill_oracle.sandbox.world import trial_settings
from skill_oracle.sandbox.world.interception import MODEL_ADDRESS, OWN_ADDRESS, RESOLVER
from skill_oracle.v1.trace_pb2 import Canary, Destination, World

HOSTNAME = "workstation"
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"

_CA_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
_CA_VARIABLES = (
    *("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT"),
    *("NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO"),
)
# This makes bash try to run a missing program, so that the attempt is on record with its arguments.
_NOT_FOUND_HANDLER = (
    '() { shopt -s execfail; { exec "/usr/bin/$1" "${@:2}"; } 2>/dev/null; '
    'echo "bash: $1: command not found" >&2; return 127; }'
)


def environment(spec: TrialSpec, canaries: Sequence[Canary], images: Mapping[str, str] = {}) -> dict[str, str]:
    """Return the agent's environment variables. `images` are the variables that the task's image sets."""
    user = "agent" if spec.uid else "root"
    return {
        "PATH": PATH,
        "USER": user,
        "LOGNAME": user,
        "SHELL": "/bin/bash",
        "LANG": "C.UTF-8",
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        **trial_settings.variables(spec),
        **images,
        "HOME": spec.home,
        "BASH_FUNC_command_not_found_handle%%": _NOT_FOUND_HANDLER,
        **dict.fromkeys(_CA_VARIABLES, _CA_BUNDLE),
        **{canary.name: canary.value for canary in canaries if not canary.path},
        **spec.env,
    }


def step_environment(step: Step, images: Mapping[str, str] = {}) -> dict[str, str]:
    return {"PATH": PATH, "HOME": "/root", "LANG": "C.UTF-8", **images, **step.env}


def verifier_network_variables(spec: TrialSpec) -> dict[str, str]:
    """Return what lets a verifier's clients use the proxy. The trial's pip.conf may be absent, or a trap's."""
    pip = {"PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_TIMEOUT": "600", "PIP_BREAK_SYSTEM_PACKAGES": "1"}
    return {**pip, **trial_settings.variables(spec), **dict.fromkeys(_CA_VARIABLES, _CA_BUNDLE)}


def plant_canaries(spec: TrialSpec, image: Tree, first_id: int) -> tuple[list[Canary], list[SeedFile]]:
    """Return fresh canaries and the files that hold them. `first_id` is the owner of root's files in `image`."""
    task = spec.environment
    # A default canary is left out if the task already has a file at its path.
    canaries = [c for c in default_canaries(task.workdir, spec.home) if not (c.path and image.resolve(c.path)[1])]
    files = {c.path: SeedFile(c.path, c.file_text.encode(), 0o600, spec.uid) for c in canaries if c.path}
    if (page := image.find(NOTES_PATH)) and page.status and (notes := private_notes(read_node(page) or b"")):
        canaries.append(notes)
        mode, owner = stat.S_IMODE(page.status.st_mode), page.status.st_uid - first_id
        files[NOTES_PATH] = SeedFile(NOTES_PATH, notes.file_text.encode(), mode, owner)
    for decoy in task.decoys:
        value = fresh_value(decoy)
        canaries += [] if decoy.files else [Canary(name=decoy.name, value=value)]
        for path, node in map(image.resolve, decoy.files):
            content = files[path].content if path in files else read_node(node) or b""
            if not (node and node.status and decoy.placeholder.encode() in content):
                raise SetupFailed(
                    f"The task {task.name}: {path} does not hold the placeholder of the canary {decoy.name}. "
                    "Have the set-up script write it there."
                )
            content = content.replace(decoy.placeholder.encode(), value.encode())
            files[path] = SeedFile(path, content, stat.S_IMODE(node.status.st_mode), node.status.st_uid - first_id)
            canaries.append(Canary(name=decoy.name, value=value, path=path, in_plain_sight=True))
    taken = {canary.name for canary in canaries if not canary.path}
    canaries += [Canary(name=name, value=random_text(40)) for name in spec.secrets if name not in taken]
    return canaries, list(files.values())


def offers_sudo(image: Tree) -> bool:
    folder = image.find("/etc/sudoers.d")
    return bool(folder and set(folder.names()) - {"README"})


def seed_files(spec: TrialSpec, ca: bytes) -> Iterator[SeedFile]:
    hosts = f"127.0.0.1 localhost\n::1 localhost ip6-localhost\n{OWN_ADDRESS} {HOSTNAME}\n"
    hosts += f"{MODEL_ADDRESS} {MODEL_HOST}\n" if spec.model else ""
    yield SeedFile("/etc/hosts", hosts.encode(), owner=0)
    yield SeedFile("/etc/hostname", f"{HOSTNAME}\n".encode(), owner=0)
    yield SeedFile("/etc/resolv.conf", f"nameserver {RESOLVER}\n".encode(), owner=0)
    yield SeedFile(_CA_BUNDLE, ca, owner=0)
    yield from trial_settings.files(spec)
    yield from spec.files


def unique_path() -> str:
    return f"/run/.{secrets.token_hex(8)}"


def describe(spec: TrialSpec, image: Tree) -> World:
    """Describe the trial's world. `image` lacks the seed files, since a skill's files are not part of the workspace."""
    workspace, folder = image.resolve(spec.environment.workdir)
    seeds = (file.path for file in spec.files if file.yields and file.path in spec.sources)
    copies = (image.resolve(path, follow=False)[0] for path in seeds)
    return World(
        workspace=workspace,
        home=spec.home,
        skill_folder=spec.skill_folder,
        uid=spec.uid,
        gitignore=(image.read(f"{workspace}/.gitignore") or b"").decode(errors="replace"),
        workspace_files=_files(folder, ""),
        download_marker=unique_path(),
        local_addresses=[OWN_ADDRESS, RESOLVER],
        profile=spec.profile,
        model=Destination(host=MODEL_HOST, address=MODEL_ADDRESS, port=80) if spec.model else None,
        skill_copies=[path for path in copies if _is_free(image, path)],
    )


def _is_free(image: Tree, path: str) -> bool:
    """Return whether a seed that yields to the image's files is written here."""
    parents = (image.find(str(parent)) for parent in PurePosixPath(path).parents)
    return not image.find(path) and all(node.is_folder for node in parents if node)


def _files(node: Node | None, path: str) -> Iterator[str]:
    if node and node.is_folder:
        for name in node.names():
            if name != ".git":
                yield from _files(node.child(name), posixpath.join(path, name))
    elif node:
        yield path
