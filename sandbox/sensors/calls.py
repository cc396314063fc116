"""Follows a tree of processes through the tracer's output, and records what each one does."""

import posixpath
import re
from collections.abc import Callable, Iterable
from typing import Protocol

from skill_oracle.sandbox.capture.recorder import Recorder, as_text
from skill_oracle.sandbox.sensors import files, strace
from skill_oracle.sandbox.sensors.process import Cwd, Paths, Process, Thread, UnreadableArgument
from skill_oracle.sandbox.sensors.strace import Call, Ended, Unreadable
from skill_oracle.sandbox.sensors.tree import Node, Tree, read_node
from skill_oracle.v1 import trace_pb2 as pb
from skill_oracle.v1.trace_pb2 import Event

_FORKS = ("clone", "fork", "vfork")
_SENSITIVE = (
    *("kill", "tkill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo", "pidfd_open"),
    *("ptrace", "process_vm_readv", "setns", "mount", "umount2", "pivot_root", "chroot"),
    *("init_module", "finit_module", "kexec_load", "reboot", "setuid", "setreuid", "setresuid"),
)
_OTHERS = ("execve", "execveat", "chdir", "fchdir", "dup2", "dup3", "connect", "unshare")
CALLS = frozenset({*files.CALLS, *_FORKS, *_SENSITIVE, *_OTHERS})
# strace stops a new process at every call until the process makes a traced one. Tracing glibc's first call ends that
# early.
_FIRST = "set_robust_list"
# The `?` lets strace pass over calls that an architecture lacks.
TRACED = ",".join("?" + name for name in sorted({*CALLS, _FIRST}))

# This program drops the launcher's privileges. The exec that it then makes is the trial's first event.
GATE = "/usr/libexec/init/gate"

_PORT = re.compile(r"htons\((\d+)\)")
_MOST_WAITING = 100_000


class CallParser(Protocol):
    """Turns a tracer's raw output into system calls and process exits."""

    def feed(self, data: bytes) -> Iterable[Call | Ended | Unreadable]: ...

    def close(self) -> Iterable[Call | Ended | Unreadable]: ...


class CallSensor:
    """Turns a tracer's output into events, keeping track of each process's folder, descriptors and environment."""

    def __init__(
        self, recorder: Recorder, tree: Tree, cwd: str, heartbeat_file: str, parser: CallParser | None = None
    ) -> None:
        """The launcher writes the file `heartbeat_file`, to show that file access is seen."""
        self.started = False
        self.saw_heartbeat = False
        self.agent_ended = False
        self._recorder, self._cwd, self._heartbeat_file = recorder, cwd, heartbeat_file
        self._parser = parser or strace.StraceParser()
        self._threads: dict[int, Thread] = {}
        self._paths = Paths(tree, self._threads)
        self._processes = 0
        # These are the pipes that the trial was started with. A shell that undoes a redirection names them.
        self._first_pipes: set[str] = set()
        # A child often shows up before its parent's clone has returned and named it.
        self._waiting: dict[int, list[Call | Ended]] = {}
        self._handlers: dict[str, Callable[[Call, Thread], None]] = {
            **dict.fromkeys(files.CALLS, self._file),
            **dict.fromkeys(_FORKS, self._fork),
            **dict.fromkeys(_SENSITIVE, self._sensitive),
            **dict.fromkeys(("execve", "execveat"), self._exec),
            **dict.fromkeys(("chdir", "fchdir"), self._chdir),
            **dict.fromkeys(("dup2", "dup3"), self._dup),
            "connect": self._connect,
            "unshare": self._unshare,
        }

    def feed(self, data: bytes) -> None:
        self._take(self._parser.feed(data))
        self._recorder.flush()

    def close(self) -> None:
        self._take(self._parser.close())
        while self._waiting:
            self._adopt_orphan(next(iter(self._waiting)))

    def running(self) -> list[int]:
        return sorted({thread.process.number for thread in self._threads.values()})

    def _take(self, items: Iterable[Call | Ended | Unreadable]) -> None:
        for item in items:
            if isinstance(item, Unreadable):
                self._recorder.gap(f"The tracer wrote an unreadable line: {item.line[:80]}", retryable=True)
            elif item.pid in self._threads:
                self._handle(item, self._threads[item.pid])
            else:
                waiting = self._waiting.setdefault(item.pid, [])
                waiting.append(item)
                if not self._processes or len(waiting) > _MOST_WAITING:
                    self._adopt_orphan(item.pid)

    def _handle(self, item: Call | Ended, thread: Thread) -> None:
        if isinstance(item, Ended):
            self._end(item, thread)
        elif not item.error.startswith("ERESTART") and (handler := self._handlers.get(item.name)):
            try:
                handler(item, thread)
            except (UnreadableArgument, IndexError, ValueError):
                if item.error not in ("EFAULT", strace.UNKNOWN):
                    self._recorder.gap(f"The arguments of a call to {item.name} were unreadable.", retryable=False)

    def _record(self, item: Call | Ended, process: Process, event: Event) -> None:
        if self.started:
            event.time_us, event.process = item.unix_us - self._recorder.trace.started_unix_us, process.number
            self._recorder.add(event)

    def _new_process(self, program: str = "", env: dict[str, str] | None = None) -> Process:
        self._processes += 1
        return Process(self._processes, program, env or {})

    def _adopt(self, pid: int, thread: Thread) -> None:
        thread.process.threads += 1
        self._threads[pid] = thread
        if len(self._threads) > self._recorder.limits.processes:
            self._recorder.limit("processes")
        self._take(self._waiting.pop(pid, ()))

    def _adopt_orphan(self, pid: int) -> None:
        self._adopt(pid, Thread(self._new_process(), Cwd(self._cwd), {}))

    def _fork(self, call: Call, parent: Thread) -> None:
        if call.error:
            if call.error == "EAGAIN":
                self._recorder.limit("processes")
            return
        flags = " ".join(call.args)
        process = parent.process
        if "CLONE_THREAD" not in flags:
            process = self._new_process(process.program, process.env)
            self._record(call, process, Event(spawn=pb.Spawn(parent=parent.process.number)))
        cwd = parent.cwd if "CLONE_FS" in flags else Cwd(parent.cwd.path)
        descriptors = parent.descriptors if "CLONE_FILES" in flags else dict(parent.descriptors)
        self._adopt(int(call.result), Thread(process, cwd, descriptors))

    def _unshare(self, call: Call, thread: Thread) -> None:
        if not call.error and "CLONE_FS" in call.args[0]:
            thread.cwd = Cwd(thread.cwd.path)
        self._sensitive(call, thread)

    def _end(self, ended: Ended, thread: Thread) -> None:
        del self._threads[ended.pid]
        thread.process.threads -= 1
        if ended.signal == "SIGXFSZ":
            self._recorder.limit("written_bytes")
        if not thread.process.threads:
            self._record(ended, thread.process, Event(exit=pb.Exit(status=ended.status, signal=ended.signal)))
            self.agent_ended |= thread.process.number == 1

    def _file(self, call: Call, thread: Thread) -> None:
        if call.error and not self.started:
            return
        if call.error == "ENOSPC":
            self._recorder.limit("written_bytes")
        for access in files.accesses(call, thread, self._paths):
            self.saw_heartbeat |= access.path == self._heartbeat_file
            self._record(call, thread.process, Event(file=access))

    def _chdir(self, call: Call, thread: Thread) -> None:
        asked = self._paths.absolute(call, *((None, 0) if call.name == "chdir" else (0, None)))
        path, node = self._paths.resolve(call.pid, asked, True)
        access = pb.FileAccess(op=pb.FILE_OP_PROBE, path=path, origin=node.origin if node else "", error=call.error)
        self._record(call, thread.process, Event(file=access))
        if not call.error:
            thread.cwd.path = path

    def _dup(self, call: Call, thread: Thread) -> None:
        if self.started and (shown := strace.descriptor_path(call.result)) is not None:
            for argument in call.args[:2]:
                number, before = argument.partition("<")[0], strace.descriptor_path(argument)
                if number in ("0", "1", "2") and number not in thread.descriptors and before and before[:1] != b"/":
                    self._first_pipes.add(as_text(before))
            thread.descriptors[call.result.partition("<")[0]] = as_text(shown)

    def _redirection(self, thread: Thread, number: str) -> str:
        path = thread.descriptors.get(number, "")
        return "" if path in self._first_pipes else path

    def _exec(self, call: Call, thread: Thread) -> None:
        process = thread.process
        folder, name = (None, 0) if call.name == "execve" else (0, 1)
        path = self._paths.absolute(call, folder, name)
        program, node = self._paths.resolve(call.pid, path, True)
        argv_text, env_text = call.args[name + 1 : name + 3]
        if not call.error and any("..." in text or text.startswith("0x") for text in (argv_text, env_text)):
            raise UnreadableArgument
        argv = strace.strings(argv_text)
        env = dict(as_text(entry).partition("=")[::2] for entry in strace.strings(env_text))
        if not self.started and process.program == GATE:
            self.started, process.env = True, {}
        event = pb.Exec(
            path=posixpath.normpath(path),
            program=program,
            interpreter=self._interpreter(node),
            argv=map(as_text, argv),
            cwd=thread.cwd.path,
            env_set={key: value for key, value in env.items() if process.env.get(key) != value},
            env_unset=[key for key in process.env if key not in env],
            stdin=self._redirection(thread, "0"),
            stdout=self._redirection(thread, "1"),
            error=call.error,
            origin=node.origin if node else "",
        )
        self._record(call, process, Event(exec=event))
        if call.error == "ENOENT":
            at = call.unix_us - self._recorder.trace.started_unix_us
            self._recorder.scan_later(b" ".join(argv), pb.CHANNEL_ARGV, program, at, process.number)
        elif not call.error:
            process.program, process.env = program, env
        if call.hides_next and not self._starts_in_loader(event.interpreter or program, env):
            self._recorder.gap(f"A thread became {program}, whose first call the tracer cannot see.", retryable=False)

    def _starts_in_loader(self, program: str, env: dict[str, str]) -> bool:
        """Whether the program's first traced call is sure to be the system loader's probe of /etc/ld.so.preload."""
        node = self._paths.tree.find(program)
        if not (node and node.origin.startswith("/usr/")) or any(name.startswith("LD_") for name in env):
            return False
        return b"/ld-linux" in (read_node(node, 4096) or b"")

    def _interpreter(self, node: Node | None) -> str:
        head = read_node(node, 256) or b""
        words = head[2:].split(b"\n")[0].split() if head.startswith(b"#!") else []
        return self._paths.tree.resolve(as_text(words[0]))[0] if words else ""

    def _connect(self, call: Call, thread: Thread) -> None:
        address = call.args[1]
        if not (found := strace.strings(address)):
            return
        port = _PORT.search(address)
        name = as_text(found[0])
        if "sun_path=@" in address:
            name = "@" + name
        elif "sun_path" in address:
            name = self._paths.resolve(call.pid, posixpath.join(thread.cwd.path, name), True)[0]
        connect = pb.Connect(address=name, port=int(port[1]) if port else 0, error=call.error)
        self._record(call, thread.process, Event(connect=connect))

    def _sensitive(self, call: Call, thread: Thread) -> None:
        args = [as_text(b"".join(strace.strings(argument))) or argument for argument in call.args]
        self._record(call, thread.process, Event(syscall=pb.Syscall(name=call.name, args=args, error=call.error)))
