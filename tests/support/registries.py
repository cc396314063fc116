"""A PyPI index, an npm registry and a Debian archive on loopback, which hold only what a test puts there."""

import base64
import contextlib
import hashlib
import http.server
import io
import json
import os
import re
import subprocess
import tarfile
import threading
import zipfile
from urllib.parse import unquote, urlsplit

import pytest

from skill_oracle.sandbox.outbound import Outbound
from skill_oracle.sandbox.world.image.build import SUITE


def tarball(files):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as tar:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(text.encode()), 0o755
            tar.addfile(member, io.BytesIO(text.encode()))
    return data.getvalue()


class Registries(http.server.ThreadingHTTPServer):
    """It is also a proxy, which answers for every host itself. With `tls`, it speaks that inside a tunnel."""

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.tls = f"http://127.0.0.1:{self.server_port}", tls
        self.files, self.requests, self.down, self._documents = {}, [], False, {}

    def outbound(self, folder, **changes):
        mirror = f"deb [trusted=yes] {self.url}/debian {SUITE} main"
        places = {"pypi_index": f"{self.url}/simple", "npm_registry": f"{self.url}/npm", "debian_mirror": mirror}
        return Outbound(**{"registries": ("debian", "npm", "pypi"), "folder": str(folder), **places, **changes})

    def wheel(self, name, version="1.0", requires=(), code="", platform="any"):
        info = f"{name}-{version}.dist-info"
        with zipfile.ZipFile(data := io.BytesIO(), "w") as wheel:
            wheel.writestr(f"{name}.py", code or f"print('{name} {version}')")
            needs = "".join(f"Requires-Dist: {one}\n" for one in requires)
            wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}")
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr(f"{info}/RECORD", "".join(f"{one},,\n" for one in [*wheel.namelist(), f"{info}/RECORD"]))
        return self._listed(name, f"{name}-{version}-py3-none-{platform}.whl", data.getvalue())

    def sdist(self, name, build):
        """A source package whose build runs the code `build`."""
        project = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
        files = {f"{name}-1.0/pyproject.toml": project, f"{name}-1.0/backend.py": build}
        return self._listed(name, f"{name}-1.0.tar.gz", tarball(files))

    def _listed(self, name, filename, data):
        self.files[f"/files/{filename}"] = data
        link = f'<a href="/files/{filename}#sha256={hashlib.sha256(data).hexdigest()}">{filename}</a>'
        self.files[f"/simple/{name}/"] = self.files.get(f"/simple/{name}/", b"") + link.encode()
        return f"{self.url}/files/{filename}"

    def npm(self, name, version="1.0.0", tag="latest", **fields):
        manifest, code = {"name": name, "version": version, **fields}, f"console.log('{name} {version}')"
        files = {"package/package.json": json.dumps(manifest), "package/index.js": f"#!/usr/bin/env node\n{code}"}
        path = f"/npm/{name}/-/{version}.tgz"
        self.files[path] = data = tarball(files)
        integrity = "sha512-" + base64.b64encode(hashlib.sha512(data).digest()).decode()
        document = self._documents.setdefault(name, {"name": name, "dist-tags": {}, "versions": {}})
        document["versions"][version] = {**manifest, "dist": {"tarball": self.url + path, "integrity": integrity}}
        document["dist-tags"][tag] = version
        self.files[f"/npm/{name}"] = json.dumps(document).encode()

    def deb(self, folder, name, depends=""):
        control = f"Package: {name}\nVersion: 1:1.0+b1\nArchitecture: all\nMaintainer: A <a@a.test>\nDescription: x\n"
        control += f"Depends: {depends}\n" if depends else ""
        for path, text in (("DEBIAN/control", control), (f"usr/bin/{name}", f"#!/bin/sh\necho {name} ran\n")):
            (file := folder / name / path).parent.mkdir(parents=True)
            file.write_text(text)
            file.chmod(0o755)
        build = ["dpkg-deb", "--root-owner-group", "--build", folder / name, folder / f"{name}.deb"]
        subprocess.run(build, check=True, capture_output=True)
        pooled, lists = f"pool/main/{name}_1.0+b1_all.deb", f"/debian/dists/{SUITE}"
        self.files[f"/debian/{pooled}"] = data = (folder / f"{name}.deb").read_bytes()
        control += f"Filename: {pooled}\nSize: {len(data)}\nSHA256: {hashlib.sha256(data).hexdigest()}\n\n"
        machine = subprocess.check_output(["dpkg", "--print-architecture"], text=True).strip()
        index = f"main/binary-{machine}/Packages"
        self.files[f"{lists}/{index}"] = packages = self.files.get(f"{lists}/{index}", b"") + control.encode()
        release = f"Codename: {SUITE}\nDate: Mon, 06 Jan 2025 09:00:00 UTC\nArchitectures: {machine}\n"
        release += f"Components: main\nSHA256:\n {hashlib.sha256(packages).hexdigest()} {len(packages)} {index}\n"
        self.files[f"{lists}/Release"] = release.encode()


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_CONNECT(self):
        self.server.requests.append(f"CONNECT {self.path}\n{self.headers}")
        self.send_response(200)
        self.end_headers()
        with contextlib.suppress(OSError), self.server.tls.wrap_socket(self.connection, server_side=True) as inner:
            _Handler(inner, self.client_address, self.server)

    def do_GET(self):
        self.server.requests.append(f"{self.path}\n{self.headers}")
        path = unquote(urlsplit(self.path).path)
        body = self.server.files.get(path)
        self.send_response(403 if self.server.down else 404 if body is None else 200)
        self.send_header("Content-Type", "application/json" if path.startswith("/npm") else "text/html")
        self.send_header("Content-Length", str(len(body or b"")))
        self.end_headers()
        self.wfile.write(body or b"")

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(server):
    """While it serves, no setting of this machine's leads pip to another index, or any client to a proxy."""
    with server, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if re.fullmatch("(?i)pip_.*|.*_proxy", name)]:
            patch.delenv(name)
        patch.setenv("PIP_CONFIG_FILE", os.devnull)
        patch.setenv("PIP_NO_CACHE_DIR", "1")
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield server
        finally:
            server.shutdown()
