"""Runs a registry's own client in an empty folder, with the operator's proxy and CA."""

import contextlib
import os
import re
import ssl
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from skill_oracle.sandbox.outbound import Outbound
from skill_oracle.sandbox.packages.errors import RegistryUnavailable

_TIMEOUT_SECONDS = 1800
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
_CA_VARIABLES = ("PIP_CERT", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS")


@dataclass(frozen=True)
class ClientFolder:
    """A temporary folder and an environment for one client, so that no project's settings are read."""

    path: Path
    env: Mapping[str, str]
    # This names a bundle of this machine's CAs and the operator's. It is empty if the config names no CA.
    ca_bundle: str

    def run(self, command: Sequence[str], **env: str) -> subprocess.CompletedProcess[str]:
        try:
            return subprocess.run(
                command,
                cwd=self.path,
                env={**self.env, **env},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                timeout=_TIMEOUT_SECONDS,
                umask=0o022,
            )
        except FileNotFoundError:
            raise RegistryUnavailable(
                f"{command[0]} is not installed on the oracle's machine, which fetches packages with it. Install it."
            ) from None
        except subprocess.TimeoutExpired:
            raise RegistryUnavailable(f"{command[0]} did not finish in {_TIMEOUT_SECONDS} seconds.") from None


@contextlib.contextmanager
def client_folder(outbound: Outbound) -> Iterator[ClientFolder]:
    with tempfile.TemporaryDirectory(prefix="skill-oracle-packages-") as folder:
        env = os.environ | dict.fromkeys(_PROXY_VARIABLES if outbound.proxy else (), outbound.proxy)
        bundle = _write_bundle(outbound.ca_file, Path(folder, "ca.pem")) if outbound.ca_file else ""
        yield ClientFolder(Path(folder), env | dict.fromkeys(_CA_VARIABLES if bundle else (), bundle), bundle)


def _write_bundle(ca_file: str, bundle: Path) -> str:
    """A client that is given a CA trusts no other, so the operator's is joined with those already trusted."""
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(ca_file)
    except OSError:
        raise RegistryUnavailable(f"network.ca_file: {ca_file} is not a file of PEM certificates.") from None
    known = [ssl.get_default_verify_paths().cafile, *map(os.environ.get, _CA_VARIABLES), ca_file]
    bundle.write_bytes(
        b"\n".join(Path(one).read_bytes() for one in dict.fromkeys(known) if one and os.path.isfile(one))
    )
    return str(bundle)


def without_passwords(text: str) -> str:
    return re.sub(r"(?<=://)\S*@", "", text)


def summary(output: str) -> str:
    """Join the last lines of a client's output into one, without the passwords that its URLs may hold."""
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    return without_passwords(" ".join(lines[-4:]))[-600:]


def unreachable(client: str, output: str) -> RegistryUnavailable:
    remedy = "Check that this machine reaches the registry, or set network.proxy in the config."
    if re.search(r"certificate|_CERT|SSL", output):
        remedy = "If the registry has a private CA, name it as network.ca_file in the config."
    return RegistryUnavailable(f"{client} got no answer from its registry: {summary(output).rstrip('.')}. {remedy}")
