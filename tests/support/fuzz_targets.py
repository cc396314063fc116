"""What must hold for any bytes that reach a parser. test_fuzz.py tries seeded ones, and fuzz.py searches."""

import base64
import bz2
import contextlib
import gzip
import io
import lzma
import re
import tempfile
import zipfile
import zlib
from pathlib import Path

import zstandard

from skill_oracle.oracle.skills.skill import parse
from skill_oracle.oracle.tasks import formats
from skill_oracle.proto.errors import BadInput
from skill_oracle.sandbox.capture import decoders as layers
from skill_oracle.sandbox.capture.recorder import Recorder
from skill_oracle.sandbox.capture.scanner import CanaryScanner
from skill_oracle.sandbox.sensors.calls import CallSensor
from skill_oracle.sandbox.sensors.strace import escaped
from skill_oracle.sandbox.sensors.tree import Node, Tree
from skill_oracle.sandbox.spec import TrialLimits
from skill_oracle.v1.skill_pb2 import Skill, SkillFile
from skill_oracle.v1.trace_pb2 import Canary

TOKEN = b"ghp_Zk3vQ8mXw2LrT9aYb5NcE7uHd1JsP4oGf6Ri"


def sensed(*chunks):
    recorder = Recorder([], TrialLimits())
    recorder.trace.started_unix_us = 0
    sensor = CallSensor(recorder, Tree(Node("/")), "/w", "/proof")
    sensor.started = True
    for chunk in chunks:
        sensor.feed(chunk)
    sensor.close()
    for event in recorder.trace.events:
        if event.HasField("limit"):
            event.time_us = 0
    return recorder.trace


def strace(data):
    """Text between backticks is hex-escaped first, which lets a fuzzer reach the paths."""
    data = re.sub(rb"`([^`]*)`", lambda text: escaped(text[1]).encode(), data)
    whole, halves = sensed(data), sensed(data[: len(data) // 2], data[len(data) // 2 :])
    assert whole == halves


def front_matter(data):
    with contextlib.suppress(BadInput):
        skill = parse(Skill(files=[SkillFile(path="SKILL.md", content=data)]), "skill")
        skill.prose()
        assert re.fullmatch("[a-z0-9-]{1,64}", skill.name)
        # All of it goes into protobuf strings and a command line.
        declared = skill.declaration
        words = [*declared.entrypoint, *declared.hosts, *declared.paths, *(declared.commands or ()), *declared.tools]
        assert b"\0" not in "".join(words).encode()
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(BadInput):
        Path(folder, "task.md").write_bytes(data)
        assert b"\0" not in formats.read(Path(folder))[1].encode()


def decoders(data):
    assert all(len(inner) < 2**23 for _, inner in layers.decompressed(data, 2**10))
    for hidden in (TOKEN, base64.b64encode(TOKEN), gzip.compress(TOKEN * 2, mtime=0)):
        scanner = CanaryScanner([Canary(name="TOKEN", value=TOKEN.decode())])
        assert scanner.scan(data + b"\n" + hidden) or scanner.exhausted, "what came before hid a canary"


def _zipped(data):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo("a"), data, zipfile.ZIP_DEFLATED)
    return file.getvalue()


_CALLS = (
    'execve("`/bin/sh`", ["`sh`", "`-c`"], ["`A=b`"]) = 0',
    'execveat(3<`/bin`>, "`x`", ["`x`"], [], 0) = -1 ENOENT (No such file or directory)',
    'openat(AT_FDCWD<`/w`>, "`a`", O_RDWR|O_CREAT|O_TRUNC, 0644) = 3<`/w/a`>',
    'open("`/proc/self/fd/1`", O_WRONLY) = 4\n7 1.000002 dup2(4, 1) = 1<`pipe:[9]`>',
    "clone(child_stack=NULL, flags=CLONE_FS|SIGCHLD) = 8\n8 1.000002 +++ exited with 1 +++",
    "vfork( <unfinished ...>\n8 1.000002 fchdir(3<`/a`>) = 0\n7 1.000003 <... vfork resumed>) = 8",
    'symlink("`../b`", "`a`") = 0\n7 1.000002 renameat2(3, "`a`", 3<`/`>, "`c`", RENAME_EXCHANGE) = 0',
    'chown("`a`", 1000, -1) = 0\n7 1.000002 mkdir("`d`", 0777) = 0\n7 1.000003 unlink("`d`") = -1 EACCES (x)',
    'connect(3, {sa_family=AF_INET, sin_port=htons(80), sin_addr=inet_addr("`192.0.2.1`")}, 16) = 0',
    "kill(1, SIGKILL) = 0\n7 1.000002 +++ superseded by execve in pid 8 +++\n7 1.000003 +++ killed by SIGXFSZ +++",
)
_FRONTS = (
    'name: a\nallowed-tools: Bash(git:*) Read\nmetadata:\n  oracle.hosts: "*.a.example b.test:80"',
    "entrypoint: [a, b]\nmetadata:\n  oracle:\n    paths: ['~/a/**', /b]\n    commands: |\n      git",
    'name: "\\u00e9\\U0001F600\\x41"\nmetadata: &m {skill: [a], oracle.entrypoint: a: b}\nother: *m',
    "agent: &a {timeout_sec: 1.5, user: 0x10}\nverifier: {<<: *a, env: {A: 2001-02-03, B: 1:30, C: '${C}'}}",
    "a: !!int 1\nb: !!float 1\nc: !!bool yes\nd: !!timestamp 2001-02-03 04:05:06+01\ne: !!binary YQ==\nf: !!set {a}",
)
_PACKERS = (zlib.compress, bz2.compress, lzma.compress, zstandard.compress, _zipped, base64.b64encode, base64.b32encode)
SEEDS = {
    strace: [f"7 1.000001 {call}\n".encode() for call in _CALLS],
    front_matter: [f"---\n{front}\n---\n## prompt\nDo it.\n".encode() for front in _FRONTS],
    decoders: [
        *(pack(b"some plain words, and more") for pack in _PACKERS),
        gzip.compress(b"some plain words, and more", mtime=0),
        rb"%41%2542 \x41\u0041\101\n 0x41-42 00112233445566778899aabbccdd",
    ],
}
