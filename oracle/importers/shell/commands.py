"""Records one simple command: a builtin, a program, or a wrapper or shell and what that goes on to run."""

import dataclasses
import re
from collections.abc import Callable
from dataclasses import dataclass, field

from skill_oracle.oracle.importers.log.timeline import UNKNOWN, UNKNOWN_END, Timeline, absolute, unknown
from skill_oracle.oracle.importers.shell import programs
from skill_oracle.oracle.importers.shell.effects import Effects
from skill_oracle.oracle.importers.shell.words import unescape
from skill_oracle.rules.facts import arguments
from skill_oracle.rules.facts.command import INTERPRETERS, SHELLS, plain_name
from skill_oracle.v1 import trace_pb2 as pb

_QUIET = frozenset(
    ": true false set shopt shift exit return break continue wait jobs type hash umask ulimit kill let getopts "
    "disown dirs history unalias export local declare unset".split()
)
_KEYWORDS = ("command", "builtin", "exec", "time")
_MOST_TEXT = 2**20


@dataclass(frozen=True)
class Streams:
    """The file or pipe that a command reads as its input, and the one that it writes its output to."""

    stdin: str = ""
    stdout: str = ""


@dataclass
class Scope:
    """The state of one shell: its process, working folder and variables."""

    process: int
    cwd: str
    variables: dict[str, str]
    exported: set[str] = field(default_factory=set)
    functions: dict[str, str] = field(default_factory=dict)

    def copy(self) -> "Scope":
        return Scope(self.process, self.cwd, dict(self.variables), set(self.exported), dict(self.functions))

    def take_arguments(self, words: list[str]) -> None:
        self.variables.update({str(at): word for at, word in enumerate(words, 1)})
        self.variables["@"] = self.variables["*"] = " ".join(words)


class Commands:
    """Adds the events of simple commands to a timeline, and hands any nested script to `script`."""

    def __init__(self, events: Timeline, script: Callable[[str, Scope, Streams], None]) -> None:
        self._events, self._script = events, script
        # This maps each command substitution of unknown value to the pipe that holds its output.
        self.outputs: dict[str, str] = {}

    def pipe(self) -> str:
        return f"pipe:[{self._events.serial()}]"

    def run(self, argv: list[str], env: dict[str, str], scope: Scope, streams: Streams) -> None:
        if not argv or not argv[0]:
            return
        if argv[0] in scope.functions:
            scope.take_arguments(argv[1:])
            self._script(scope.functions[argv[0]], scope, streams)
        elif UNKNOWN_END in argv[0].rpartition("/")[2] or re.search(r"[*?]|\[.+\]", argv[0]):
            self._events.gap(f"The log does not say which program {argv[0]} is.")
            self._run_output(argv[0], scope)
        elif not self._builtin(argv[0], argv[1:], env, scope, streams):
            self._program(argv, env, scope, streams)

    def _print(self, text: str, streams: Streams) -> None:
        if streams.stdout and not streams.stdout.startswith("/dev/"):
            text = self._events.texts.get(streams.stdout, "") + text
            self._events.texts[streams.stdout] = text if len(text) < _MOST_TEXT else unknown("long text")

    def _builtin(self, name: str, words: list[str], env: dict[str, str], scope: Scope, streams: Streams) -> bool:
        effects = Effects(self._events, scope.process, scope.cwd)
        operands = [word for word in words if not re.fullmatch(r"-[A-Za-z-]+", word)]
        if name in ("cd", "pushd", "popd"):
            back = name == "popd" or operands == ["-"]
            to = scope.variables.get("OLDPWD", ".") if back else [*operands, scope.variables["HOME"]][0]
            scope.variables["OLDPWD"], scope.cwd = scope.cwd, absolute(scope.cwd, to)
        elif name == "echo":
            flags = words[0] if words and re.fullmatch("-[neE]+", words[0]) else ""
            text = " ".join(words[bool(flags) :])
            self._print((unescape(text) if "e" in flags else text) + "\n" * ("n" not in flags), streams)
        elif name == "printf" and words:
            self._print(_formatted(words[0], words[1:]), streams)
        elif name == "pwd":
            self._print(scope.cwd, streams)
        elif name in ("read", "mapfile"):
            scope.variables.update((word, unknown(f"${word}")) for word in operands)
        elif name in ("test", "["):
            for word in operands:
                effects.touch(pb.FILE_OP_PROBE, word)
        elif name in ("eval", "trap"):
            self._inline(" ".join(operands[:1] if name == "trap" else words), scope, streams)
        elif name == "alias":
            scope.functions.update((key, f'{to} "$@"') for key, _, to in (word.partition("=") for word in operands))
        elif name in ("source", ".") and words:
            effects.read(words[0])
            if (path := effects.path(words[0])) in self._events.texts:
                self._inline(self._events.texts[path], scope, streams)
            else:
                self._exec(["bash", path], {}, scope, streams)
        elif name in _KEYWORDS:
            given = programs.parse(words, programs.WRAPPERS[name][0], stops=True)
            if not given.has("-v", "-V"):
                inner = dataclasses.replace(scope, functions={}) if name == "command" else scope
                self.run(given.operands, env, inner, streams)
        else:
            return name in _QUIET
        return True

    def _inline(self, script: str, scope: Scope, streams: Streams) -> None:
        if script.strip() in self.outputs:
            self.run([script.strip()], {}, scope, streams)
            return
        if UNKNOWN in script:
            self._events.gap(f"The log does not give all of this shell: {script[:80]}")
        self._script(script, scope, streams)

    def _run_output(self, word: str, scope: Scope) -> None:
        """Record a substitution that is run as a script: `sh -c "$(curl …)"` counts as `curl … | sh`."""
        if word in self.outputs:
            self._exec(["sh"], {}, scope, Streams(self.outputs[word]))

    def _exec(self, argv: list[str], env: dict[str, str], scope: Scope, streams: Streams) -> tuple[int, str]:
        path = absolute(scope.cwd, argv[0]) if "/" in argv[0] else f"/usr/bin/{argv[0]}"
        process = self._events.spawn(scope.process)
        event = pb.Exec(path=path, program=path, origin=self._events.origin(path), argv=argv, cwd=scope.cwd)
        event.stdin, event.stdout = streams.stdin, streams.stdout
        event.env_set.update({name: scope.variables[name] for name in scope.exported if name in scope.variables} | env)
        self._events.add(process, exec=event)
        return process, path

    def _program(self, argv: list[str], env: dict[str, str], scope: Scope, streams: Streams) -> None:
        process, path = self._exec(argv, env, scope, streams)
        name, words, texts = plain_name(path), argv[1:], self._events.texts
        effects, child = Effects(self._events, process, scope.cwd), scope.copy()
        child.process, child.functions = process, {}
        child.variables.update(env)
        programs.act(name, words, effects)
        if path in texts and not re.match(r"#!(?!.*sh\b)", texts[path]):
            child.take_arguments(words)
            self._inline(texts[path], child, streams)
        elif name in SHELLS:
            self._shell(arguments.parse(name, words), child, streams)
        elif name in programs.WRAPPERS:
            self._wrapper(name, words, child, streams)
        elif name in INTERPRETERS and words and words[-1] in self.outputs and words[-2:-1] in (["-c"], ["-e"]):
            self._run_output(words[-1], child)
        elif name in ("su", "runuser"):
            for script in programs.parse(words, "-c --command").values("-c", "--command"):
                self._inline(script, child, streams)
        elif name == "find":
            self._find(words, effects, child, streams)
        elif name == "mktemp":
            self._print(f"/tmp/tmp.{self._events.serial()}", streams)
        elif name == "apply_patch":
            effects.patch(words[0] if words else texts.get(streams.stdin, ""))
        elif name in ("cat", "tee"):
            files = [effects.path(word) for word in words if not word.startswith("-")]
            sources = files if name == "cat" and files else [streams.stdin]
            if all(one in texts for one in sources):
                for target in [streams.stdout, *(files if name == "tee" else ())]:
                    self._print("".join(texts[one] for one in sources), Streams(stdout=target))

    def _shell(self, given: arguments.Arguments, scope: Scope, streams: Streams) -> None:
        operands = given.operands
        if given.has("-n", "--version"):
            return
        if given.has("-c"):
            scope.take_arguments(operands[2:])
            self._inline("".join(operands[:1]), scope, streams)
            return
        from_input = given.has("-s") or operands[:1] in ([], ["-"], ["/dev/stdin"])
        place = streams.stdin if from_input else absolute(scope.cwd, operands[0])
        if place in self._events.texts:
            scope.take_arguments(operands[not from_input :])
            self._inline(self._events.texts[place], scope, Streams(stdout=streams.stdout))
        elif place.startswith(("pipe:", "/proc/self/fd/")):
            self._events.gap("A shell ran text from a pipe, which the log does not give.")

    def _wrapper(self, name: str, words: list[str], scope: Scope, streams: Streams) -> None:
        valued, own = programs.WRAPPERS[name]
        given = programs.parse(words, valued + " -S" * (name == "env"), stops=True)
        argv, env = given.operands[own:], {}
        if name == "env":
            argv = [*" ".join(given.values("-S")).split(), *argv[argv[:1] == ["-"] :]]
            scope.cwd = absolute(scope.cwd, [".", *given.values("-C", "--chdir")][-1])
        while argv and re.match(r"\w+=", argv[0]):
            key, _, env[key] = argv.pop(0).partition("=")
        if name == "xargs" and argv:
            text = self._events.texts.get(streams.stdin)
            items, marks = text.split() if text is not None else [unknown("input")], given.values("-I")
            for item in items if marks else ():
                self.run([word.replace(marks[0], item) for word in argv], env, scope, Streams(stdout=streams.stdout))
            argv, streams = [] if marks else [*argv, *items], Streams(stdout=streams.stdout)
        if name == "watch" or (name == "flock" and argv[:1] == ["-c"]):
            self._inline(" ".join(argv[name == "flock" :]), scope, streams)
        else:
            self.run(argv, env, scope, streams)

    def _find(self, words: list[str], effects: Effects, scope: Scope, streams: Streams) -> None:
        words = words[words[:1] in (["-L"], ["-H"], ["-P"]) :]
        tests = next((at for at, word in enumerate(words) if word.startswith(("-", "(", "!"))), len(words))
        plain = not {"!", "-not", "-prune"} & set(words)
        names = [words[at + 1] for at, word in enumerate(words[:-1]) if plain and word in ("-name", "-iname")]
        found = [f"{root}/{name}" for root in words[:tests] or ["."] for name in names or ["*"]]
        for at, word in enumerate(words):
            if word == "-delete":
                for path in found:
                    effects.touch(pb.FILE_OP_DELETE, path)
            elif word in ("-exec", "-execdir", "-ok"):
                end = next((to for to in range(at, len(words)) if words[to] in (";", "+")), len(words))
                for path in found:
                    self.run([one.replace("{}", path) for one in words[at + 1 : end]], {}, scope, streams)
        if not {"-exec", "-execdir", "-printf"} & set(words):
            self._print("\n".join(found) + "\n", streams)


def _formatted(form: str, values: list[str]) -> str:
    pieces = re.split(r"%[-\d.]*[sbdq]", unescape(form))
    if not (slots := len(pieces) - 1):
        return pieces[0]
    rounds = [[*values[at : at + slots], *[""] * (slots + 1)] for at in range(0, len(values) or 1, slots)]
    return "".join(piece + value for one in rounds for piece, value in zip(pieces, one, strict=False))
