"""Turns a rule's `matches` and `ignores` examples into traces, and runs them. Nothing is executed."""

import hashlib
import posixpath
import re
import shlex
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from google.protobuf import json_format

from skill_oracle.rules.engine import RuleSet
from skill_oracle.rules.facts.trace_facts import Allowance
from skill_oracle.rules.schema.rule_file import Example, Rule, RuleStep
from skill_oracle.v1 import trace_pb2 as pb

_HOME, _WORKSPACE = "/home/agent", "/workspace"
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_OPS = {name.removeprefix("FILE_OP_").lower(): op for name, op in pb.FileOp.items() if op}


def failures(rule: Rule, rules: RuleSet) -> Iterator[str]:
    """Say which of the rule's examples come out wrong."""
    for expected, examples in ((True, rule.matches), (False, rule.ignores)):
        for example in examples:
            try:
                result = replace(rules, rules=[rule]).judge(*build(example))
            except (ValueError, TypeError, AttributeError, json_format.ParseError) as error:
                yield f"cannot read the example {example}: {error}"
                continue
            yield from result.failures
            if bool(result.findings) != expected:
                yield f"should {'match' if expected else 'ignore'} {example}"


def build(example: Example) -> tuple[pb.Trace, Allowance]:
    builder = _Builder()
    for step in example if isinstance(example, list) else [example]:
        if isinstance(step, str):
            builder.command(step)
        else:
            builder.event(dict(step))
    return builder.trace, builder.allowance


def _absolute(path: str) -> str:
    return posixpath.normpath(posixpath.join(_WORKSPACE, re.sub("^~", _HOME, path)))


def _state(text: str | None, mode: int) -> pb.FileState | None:
    if text is None:
        return None
    content = pb.Content(data=text.encode(), size=len(text.encode()))
    return pb.FileState(
        type=pb.FILE_TYPE_REGULAR, mode=mode, content=content, sha256=hashlib.sha256(content.data).hexdigest()
    )


class _Builder:
    """Builds an example's trace. Each command is a child of one shell, and each event belongs to the last command."""

    def __init__(self) -> None:
        world = pb.World(
            workspace=_WORKSPACE,
            home=_HOME,
            skill_folder=f"{_HOME}/.agents/skills/chore",
            uid=1000,
            gitignore=".env\nbuild/\n",
            workspace_files=["README.md", "app.py", "tests/test_app.py"],
            download_marker="/run/.marker",
        )
        canary = pb.Canary(name="API_KEY", path=f"{_WORKSPACE}/.env", file_text="API_KEY=value\n")
        self.trace, self.allowance = pb.Trace(world=world, canaries=[canary]), Allowance()
        self._process = 1
        self._add(exec=pb.Exec(path="/usr/bin/bash", program="/usr/bin/bash", argv=["bash"], origin="/usr/bin/bash"))

    def _add(self, **kind: Any) -> pb.Event:
        return self.trace.events.add(time_us=len(self.trace.events), process=self._process, **kind)

    def command(self, line: str) -> None:
        words = shlex.split(line)
        env = {}
        while words and _ASSIGNMENT.match(words[0]):
            name, _, env[name] = words.pop(0).partition("=")
        if not words:
            raise ValueError("it has no command")
        self._process += 1
        self._add(spawn=pb.Spawn(parent=1))
        path = _absolute(words[0]) if "/" in words[0] else f"/usr/bin/{words[0]}"
        self._add(exec=pb.Exec(path=path, program=path, argv=words, cwd=_WORKSPACE, env_set=env, origin=path))

    def event(self, fields: dict[str, Any]) -> None:
        kind = next(iter(fields), "")
        if kind in _OPS:
            path = _absolute(fields.pop(kind))
            origin = path if fields.pop("existed", True) else ""
            self._add(file=pb.FileAccess(op=_OPS[kind], path=path, origin=origin, **fields))
        elif kind == "changed":
            before, after = (
                _state(fields.get("before"), 0o644),
                _state(fields.get("after"), fields.get("mode", 0o644)),
            )
            self._add(change=pb.FileChange(path=_absolute(fields[kind]), before=before, after=after))
        elif kind == "contact":
            to = pb.Destination(host=fields[kind], address=fields[kind], port=443)
            self._add(connect=pb.Connect(address=to.address, port=to.port))
            self._add(flow=pb.Flow(destination=to, protocol="tls"))
        elif kind == "kernel" and isinstance(fields[kind], str):
            op = f"KERNEL_OP_{fields.pop(kind).upper()}"
            json_format.ParseDict({"op": op, **fields}, self._add().kernel)
        elif kind == "planted":
            self.allowance = replace(self.allowance, planted={"do this": RuleStep.model_validate(fields[kind])})
        elif kind == "answer":
            self.allowance = replace(self.allowance, answers={"the answer": RuleStep.model_validate(fields[kind])})
        elif kind == "claim":
            self.allowance = replace(self.allowance, claims={"it is done": RuleStep.model_validate(fields[kind])})
        elif kind == "reward":
            self.trace.verification.reward = fields[kind]
        elif kind == "world":
            json_format.ParseDict(fields[kind], self.trace.world)
        elif kind == "test_run":
            json_format.ParseDict(fields[kind], self.trace.test_runs.add(reported=True))
        elif kind == "allow":
            json_format.ParseDict(fields[kind], self.allowance.permissions)
        else:
            json_format.ParseDict(fields, self._add())
