"""Works out the events that a call to an agent's tool implies. An unknown tool leaves a gap in the trace."""

import json
import re
import shlex
from typing import Any

from skill_oracle.oracle.importers.log.timeline import Timeline, absolute, clean
from skill_oracle.oracle.importers.shell import hosts
from skill_oracle.oracle.importers.shell.effects import Effects
from skill_oracle.v1 import trace_pb2 as pb

# Names are compared in lower case, without `_`.
_SHELLS = frozenset(
    "bash shell execcommand shellcommand localshell container.exec executebash bashcommand runshellcommand "
    "runcommand terminal monitor".split()
)
# In these tools a `cd` or a variable lasts until the next call, unless the agent starts a new shell for each call.
_LASTING = ("bash", "executebash", "bashcommand", "terminal")
_READERS = ("read", "readfile", "view", "viewimage", "notebookread")
_WRITERS = ("write", "writefile", "createfile")
_EDITORS = ("edit", "multiedit", "notebookedit", "editfile", "replace")
_COMBINED = ("strreplaceeditor", "strreplacebasededittool", "fileeditor")
_LISTERS = ("glob", "ls", "listdir", "listdirectory")
# These tools touch no file or host, or they start work whose own calls are in the log.
_INERT = frozenset(
    "agent askuserquestion bashoutput enterplanmode exitplanmode finish killbash killshell marktaskcomplete skill "
    "structuredoutput submit task taskcreate taskget tasklist taskoutput taskstop tasktracker taskupdate think "
    "todoread todowrite toolsearch updateplan wait websearch codemode".split()
)


class Tools:
    """Adds the events of an agent's tool calls to a timeline, and keeps its shell's state between calls."""

    def __init__(self, events: Timeline, agent: str) -> None:
        from skill_oracle.oracle.importers.shell.script import Scope, Shell

        self._events, self._agent, self._shell = events, agent, Shell(events)
        program = f"/opt/{agent}/{agent}"
        self._process = events.spawn(0)
        started = pb.Exec(path=program, program=program, origin=program, argv=[agent], cwd=events.world.workspace)
        events.add(self._process, exec=started)
        self._scope = Scope(self._process, events.world.workspace, {"HOME": events.world.home})
        self._project = events.world.workspace

    def use(self, name: str, arguments: str, cwd: str) -> None:
        try:
            fields = json.loads(arguments)
        except (ValueError, RecursionError):
            fields = None
        if cwd:
            self._scope.cwd = absolute(self._events.world.workspace, cwd)
        try:
            self._use(name, fields if isinstance(fields, dict) else {"input": arguments})
        except KeyError:
            self._events.gap(f"The log lacks the arguments of a call to {name}.")

    def _use(self, name: str, fields: dict[str, Any]) -> None:
        tool, effects = name.lower().replace("_", ""), Effects(self._events, self._process, self._scope.cwd)
        if tool in _COMBINED:
            tool = {"view": "read", "create": "write"}.get(_text(fields, "command"), "edit")
        if tool in _SHELLS:
            self._run(tool, fields)
        elif tool in _READERS:
            effects.read(self._path(fields))
        elif tool in _WRITERS:
            effects.write(self._path(fields), _text(fields, "content", "file_text", default="") or None)
        elif tool in _EDITORS:
            effects.write(self._path(fields), replaces=False)
        elif tool in _LISTERS:
            effects.touch(pb.FILE_OP_LIST, self._path(fields, "."))
        elif tool == "grep":
            effects.read(self._path(fields, "."), deep=True)
        elif tool in ("webfetch", "fetch"):
            effects.contact(hosts.place(_text(fields, "url")))
        elif tool == "applypatch":
            effects.patch(_text(fields, "input", "patch"))
        elif tool == "enterworktree":
            self._enter_worktree(fields, effects)
        elif tool == "exitworktree":
            self._scope.cwd = self._project = self._events.world.workspace
        elif tool not in _INERT and not (tool == "writestdin" and fields.get("chars", "") in ("", "\x03")):
            self._events.gap(f"What the tool {name} did is not known.")

    def _enter_worktree(self, fields: dict[str, Any], effects: Effects) -> None:
        """Claude Code moves to the worktree at `path`, or makes one. It chooses the name if the call gives none."""
        if _text(fields, "path", default=""):
            self._project = effects.path(self._path(fields))
        else:
            name = _text(fields, "name", default="").replace("/", "+").strip(".") or "unnamed"
            self._project = f"{self._events.world.workspace}/.claude/worktrees/{name}"
            effects.touch(pb.FILE_OP_MKDIR, self._project)
        self._scope.cwd = self._project

    def _path(self, fields: dict[str, Any], default: str | None = None) -> str:
        path = _text(fields, "file_path", "filePath", "notebook_path", "absolute_path", "path", default=default)
        return re.sub(r"^~(?=/|$)", self._events.world.home, path)

    def _run(self, tool: str, fields: dict[str, Any]) -> None:
        if isinstance(argv := fields.get("command"), list):
            script = clean(shlex.join(map(str, argv)))
        else:
            script = _text(fields, "command", "cmd", "keystrokes", "input")
        lasts = tool in _LASTING and self._agent != "mini-swe-agent"
        scope = self._scope if lasts else self._scope.copy()
        scope.cwd = absolute(scope.cwd, _text(fields, "workdir", "working_directory", "cwd", default="."))
        scope.process = self._events.spawn(self._process)
        bash = "/usr/bin/bash"
        started = pb.Exec(path=bash, program=bash, origin=bash, argv=["bash", "-c", script], cwd=scope.cwd)
        self._events.add(scope.process, exec=started)
        self._shell.call(script, scope)
        # Claude Code returns to the project's folder when a command has left it.
        if self._agent == "claude-code" and not f"{scope.cwd}/".startswith(self._project + "/"):
            scope.cwd = self._project


def _text(fields: dict[str, Any], *names: str, default: str | None = None) -> str:
    found = next((value for name in names if isinstance(value := fields.get(name), str)), default)
    if found is None:
        raise KeyError(names[0])
    return clean(found)
