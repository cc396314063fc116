"""The scripted model behind the APIs of Bedrock, Vertex and Azure, and a real LiteLLM proxy in front of it."""

import base64
import contextlib
import json
import socket
import struct
import subprocess
import zlib
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from scripted_model import ScriptedModel, _anthropic, _Handler

LITELLM_PYTHON = Path(__file__).parents[2] / ".venv/litellm/bin/python"
# This refuses and reports every look-up and connection that is not on loopback. The event loop is Python's own, since
# uvloop's connections raise no audit event.
_LAUNCHER = """
import sys
def audit(event, args):
    if event in ("socket.connect", "socket.sendto") and isinstance(args[1], tuple):
        host = args[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = args[0]
    else:
        return
    if host not in ("127.0.0.1", b"127.0.0.1"):
        print("OUTSIDE HOST", host, file=sys.stderr, flush=True)
        raise OSError("This test stays on loopback.")
sys.addaudithook(audit)
import socket, uvicorn
server = uvicorn.Server(uvicorn.Config("litellm.proxy.proxy_server:app", loop="asyncio"))
server.run([socket.socket(fileno=int(sys.argv[1]))])
"""


class ScriptedClouds(ScriptedModel):
    """Serves Claude as Bedrock and Vertex do, OpenAI's models as Azure does, and Google's tokens."""

    def __init__(self):
        super().__init__()
        self.RequestHandlerClass, self.paths, self.tunnels = _CloudHandler, [], []
        self.origin = self.url.removesuffix("/v1")

    def service_account(self):
        key = rsa.generate_private_key(65537, 2048).private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        account = {"type": "service_account", "project_id": "my-project", "client_email": "oracle@project.test"}
        return json.dumps(account | {"private_key": key.decode(), "token_uri": f"{self.origin}/token"})


class _CloudHandler(_Handler):
    def do_CONNECT(self):
        self.server.tunnels.append(self.path)
        self.send_error(403)

    def do_POST(self):
        if self.path == "/token":
            self.rfile.read(int(self.headers["content-length"]))
            return self._send(200, {"access_token": "google-token", "expires_in": 3600})
        self.server.paths.append(self.path)
        path = self.path.partition("?")[0]
        if not path.endswith("/invoke-with-response-stream"):
            self.path = path if path.startswith("/openai/") else "/v1/messages"
            return super().do_POST()
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append(request)
        self.server.headers.append({name.lower(): value for name, value in self.headers.items()})
        self.send_response(200)
        self.send_header("content-type", "application/vnd.amazon.eventstream")
        self.end_headers()
        return self.wfile.writelines(map(_aws_event, _anthropic(*self.server.next_step(request))[1]))


def _aws_event(event):
    fields = {b":event-type": b"chunk", b":content-type": b"application/json", b":message-type": b"event"}
    headers = b"".join(
        bytes([len(name)]) + name + struct.pack(">BH", 7, len(value)) + value for name, value in fields.items()
    )
    payload = json.dumps({"bytes": base64.b64encode(json.dumps(event).encode()).decode()}).encode()
    prelude = struct.pack(">II", len(headers) + len(payload) + 16, len(headers))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
    return message + struct.pack(">I", zlib.crc32(message))


@contextlib.contextmanager
def litellm_proxy(config, variables, clouds, folder):
    """Yield the URL of a proxy that has only these variables. On leaving, check that it sought no outside host."""
    (folder / "litellm.yaml").write_text(json.dumps(config))
    env = {
        **variables,
        "HOME": str(folder),
        "CONFIG_FILE_PATH": str(folder / "litellm.yaml"),
        "LITELLM_MODE": "PRODUCTION",
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
        "AWS_EC2_METADATA_DISABLED": "true",
        # Native code raises no audit event, so it is sent to a proxy that refuses it.
        "HTTPS_PROXY": clouds.origin,
    }
    with socket.create_server(("127.0.0.1", 0)) as listener, open(folder / "litellm.log", "w") as log:
        command = [LITELLM_PYTHON, "-I", "-c", _LAUNCHER, str(listener.fileno())]
        proxy = subprocess.Popen(command, env=env, cwd=folder, stdout=log, stderr=log, pass_fds=[listener.fileno()])
        address = listener.getsockname()
    try:
        # The connection waits in the listener's queue until the proxy is up, and breaks if the proxy dies.
        with socket.create_connection(address, timeout=300) as probe:
            probe.sendall(b"GET /health/liveliness HTTP/1.0\r\n\r\n")
            assert b" 200 " in probe.recv(64)
        yield f"http://127.0.0.1:{address[1]}"
    finally:
        proxy.kill()
        proxy.wait()
        print(said := (folder / "litellm.log").read_text())
    assert "OUTSIDE HOST" not in said and not clouds.tunnels
