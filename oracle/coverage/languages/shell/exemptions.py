"""Finds the shell commands that need not run, because they only leave or print a message."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from tree_sitter import Node

from skill_oracle.oracle.coverage.languages.shell.parser import raw
from skill_oracle.oracle.coverage.languages.shell.syntax import Script, ShellCommand
from skill_oracle.oracle.coverage.languages.shell.words import SUBSTITUTIONS, descendants, literal

_LEAVING = {"exit", "return", "break", "continue", ":", "true", "false"}
_PRINTING = {"echo", "printf", "cat"}
# Bash sets these itself.
_FROM_BASH = re.compile(
    r"\d+|[?#@*$!-]|LINENO|FUNCNAME|BASH_(SOURCE|LINENO|VERSION|VERSINFO)|OPTARG|OPTIND|PIPESTATUS|PWD|SECONDS|OSTYPE"
)
_VARIABLES = ("variable_name", "special_variable_name")
_QUOTED = ("raw_string", "ansi_c_string")
# A substitution that the parser missed, or an expansion that assigns, evaluates, or follows a name to a variable.
_ACTIVE = re.compile(r"`|\$\((?!\()|\$\{!|\$\{\w+:?=|@P\}")
_READS_ENVIRONMENT = re.compile(r"(?<![\w.-])(printenv|env|environ|set|export -p|declare -[a-z]*[npx]|eval)\b|\$\{!")
_FILLERS = {"read", "mapfile", "readarray", "getopts", "printf"}


def exempt(script: Script) -> set[ShellCommand]:
    """Return the commands that need not run.

    Call this once `ran` is set, since a variable is the script's own only if its assignment ran.
    """
    commands = script.commands
    variables = _Variables(commands)
    aliases = {raw(word).split("=")[0] for one in commands if one.words.name == "alias" for word in one.words.arguments}
    everywhere = frozenset().union(*(one.words.captured for one in commands if one.words.name == "exec"))
    calls = [one for one in commands if one.words.name in script.functions]
    callees, callers = defaultdict(list), defaultdict(list)
    for call in calls:
        callees[call.scope.function].append(call.words.name)
        callers[call.words.name].append(call.scope.function)
    # What a function prints does not count as a message if some call redirects or captures it.
    captured = {
        stream: _reachable((c.words.name for c in calls if stream in c.scope.captured | c.words.captured), callees)
        for stream in ("1", "2", "2>&1")
    }

    def is_plain(command: ShellCommand) -> bool:
        words, scope = command.words, command.scope
        if command.kind != "simple" or scope.damaged or words.prefixes or words.captured - {"2>&1"}:
            return False
        if _is_local(command):
            return _is_passive(command.nodes) and variables.are_own(command)
        if words.name in aliases or not _is_passive(command.nodes) or not variables.are_own(command):
            return False
        if words.name in script.functions:
            return words.name not in _LEAVING | _PRINTING and not scope.captured - {"2>&1"}
        if words.name in _PRINTING:
            taken = scope.captured | everywhere | {one for one, names in captured.items() if scope.function in names}
            to_terminal = "1" not in taken or (words.to_stderr and not taken & {"2", "2>&1"})
            return to_terminal and _only_prints(command)
        return words.name in _LEAVING and not any("<" in raw(redirect) for redirect in words.redirects)

    plain = set(filter(is_plain, commands))
    working = _reachable((one.scope.function for one in commands if one not in plain), callers)
    # A local variable of a function that does real work may steer that work.
    plain -= {one for one in plain if _is_local(one) and one.scope.function in working}
    return {one for one in plain if not (one.words.name in script.functions and one.words.name in working)}


def places(script: Script) -> dict[ShellCommand, tuple[str, int]]:
    """Return each command's `previous` and `guards`.

    A message need not run. It passes its own on, so that it cannot hide a removed guard. What counts as one does not
    depend on what ran, since the baseline is read without reports.
    """
    commands, callers = script.commands, defaultdict(list)
    for call in commands:
        if call.scope.function and call.words.name in script.functions:
            callers[call.words.name].append(call.scope.function)

    def is_quiet(command: ShellCommand) -> bool:
        name = command.words.name
        prints = name in script.functions or (name in _PRINTING and _only_prints(command))
        # An expansion may assign, or leave as `${NAME:?}` does.
        acts = command.words.captured - {"2>&1"} or re.search(r"\$\{\w+:?[?=]", command.text)
        return (prints or name in (":", "true")) and not acts

    in_functions = [one for one in commands if one.scope.function]
    busy = (one for one in in_functions if not (is_quiet(one) or _is_local(one) or one.words.name == "return"))
    working = _reachable((one.scope.function for one in busy), callers)
    leaving = _reachable((one.scope.function for one in in_functions if one.words.name == "exit"), callers)
    leaving |= {"exit", "return", "break", "continue"}
    found: dict[ShellCommand, tuple[str, int]] = {}
    for command in commands:
        earlier = command.follows
        if len(earlier) == 1 and is_quiet(earlier[0]) and earlier[0].words.name not in working:
            found[command] = found[earlier[0]]
        else:
            found[command] = command.previous, sum(one.words.name in leaving for one in earlier)
    return found


def _is_local(command: ShellCommand) -> bool:
    """Whether it only declares a function's own variables, with no option and no name that could be inherited."""
    first = command.nodes[0]
    if not (command.scope.function and len(command.nodes) == 1 and first.type == "declaration_command"):
        return False
    keyword, *declared = map(raw, first.children)
    return keyword == "local" and all(re.match(r"[a-z_]+(=|$)", one) for one in declared)


def _reachable(starts: Iterable[str], edges: Mapping[str, Sequence[str]]) -> set[str]:
    found = set(starts)
    stack = list(found)
    while stack:
        new = set(edges.get(stack.pop(), ())) - found
        found |= new
        stack += new
    return found


def _only_prints(command: ShellCommand) -> bool:
    words = command.words
    if any(one.type == "file_redirect" and re.match(r"\d*<", raw(one)) for one in words.redirects):
        return False
    if words.name == "cat":
        return not words.arguments and any(one.type != "file_redirect" for one in words.redirects)
    if words.name == "printf" and words.arguments:
        # Both `-v` and `%n` assign to a variable.
        template = literal(words.arguments[0]) or raw(words.arguments[0]).strip("\"'")
        return not (template.startswith("-v") or re.search(r"%[-\d.]*n", template))
    return True


def _expanding(nodes: Sequence[Node]) -> Iterator[Node]:
    """Yield the nodes in which bash expands something, which it does not in a heredoc whose delimiter is quoted."""
    is_quoted = False
    for node in descendants(nodes):
        if node.type == "heredoc_start":
            is_quoted = any(mark in raw(node) for mark in "'\"\\")
        if node.type not in _QUOTED and not (is_quoted and node.type == "heredoc_body"):
            yield node


def _unescaped(node: Node) -> str:
    return re.sub(r"\\.", "", raw(node))


def _is_passive(nodes: Sequence[Node]) -> bool:
    return not any(
        node.type in (*SUBSTITUTIONS, "arithmetic_expansion")
        or node.is_error
        or node.is_missing
        or ((not node.child_count or node.type in ("expansion", "heredoc_body")) and _ACTIVE.search(_unescaped(node)))
        for node in _expanding(nodes)
    )


def _used(nodes: Sequence[Node]) -> set[str]:
    """Return the names of the variables that these nodes read."""
    names, assigned = set(), set()
    for node in _expanding(nodes):
        if node.type == "variable_assignment":
            assigned.add(node.start_byte)
        elif node.type in _VARIABLES and node.start_byte not in assigned:
            names.add(raw(node))
        elif not node.child_count or node.type == "heredoc_body":
            names.update(re.findall(r"\$\{?#?([A-Za-z_]\w*)", _unescaped(node)))
    return {name for name in names if not _FROM_BASH.fullmatch(name)}


def _assignments(command: ShellCommand) -> Iterator[tuple[str, Sequence[Node]]]:
    """Yield each variable that a command fills, and the nodes that it is filled from."""
    first = command.nodes[0]
    if first.type in ("for", "select") and len(command.nodes) > 1:
        yield raw(command.nodes[1]), command.nodes[2:]
    elif command.words.name in _FILLERS and (command.words.name != "printf" or " -v" in command.text):
        yield from ((raw(word), command.nodes) for word in command.words.arguments if raw(word).isidentifier())
    elif not (command.words.name or (command.words.prefixes and command.words.arguments)):
        for node in (*command.nodes, *first.children) if first.type != "command" else ():
            if node.type == "variable_assignment":
                yield re.split(r"\W", raw(node))[0], [node]


class _Variables:
    """Knows which variables hold nothing but what the script made itself."""

    def __init__(self, commands: Sequence[ShellCommand]) -> None:
        self._order = {command: index for index, command in enumerate(commands)}
        # For each name, where its first assignment that ran stands, by the innermost branch around that.
        self._first: dict[str, dict[str, int]] = defaultdict(dict)
        assignments = [(command, *found) for command in commands for found in _assignments(command)]
        for command, name, _ in assignments:
            if (command.ran or _is_local(command)) and f"{name}+=" not in command.text:
                # By convention no inherited variable has a lower-case letter, so any assignment will do for those.
                branch = command.scope.branches[-1] if command.scope.branches and name.isupper() else ""
                self._first[name].setdefault(branch, self._order[command])
        foreign, fills = set(), defaultdict(list)
        for command, name, nodes in assignments:
            used = _used(nodes)
            for source in used:
                fills[source].append(name)
            is_passive = command.words.name not in _FILLERS and _is_passive(nodes)
            is_known = is_passive or (command.ran and not any(_READS_ENVIRONMENT.search(raw(node)) for node in nodes))
            is_reference = re.match(r"(declare|local|typeset) -\w*n", command.text)
            if is_reference or not is_known or not all(self._is_set(source, command, name) for source in used):
                foreign.add(name)
        self._foreign = _reachable(foreign, fills)

    def are_own(self, command: ShellCommand) -> bool:
        return all(name not in self._foreign and self._is_set(name, command) for name in _used(command.nodes))

    def _is_set(self, name: str, reader: ShellCommand, target: str = "") -> bool:
        """Tell whether the script sets the variable before `reader` reads it.

        A function or a trap may run after assignments that stand below it.
        """
        is_deferred = (reader.scope.function or reader.scope.trap) and name != target
        before = len(self._order) if is_deferred else self._order[reader]
        return any(self._first[name].get(branch, before) < before for branch in ("", *reader.scope.branches))
