"""Decides which JavaScript statements only leave or report a message, and so need not run."""

import re
from collections.abc import Iterator

from tree_sitter import Node

from skill_oracle.oracle.coverage.languages.flows import Flows
from skill_oracle.oracle.coverage.languages.syntax import ParsedSource, descendants, operands, text_of

FUNCTIONS = frozenset(
    "function_declaration generator_function_declaration function_expression generator_function arrow_function "
    "method_definition".split()
)
_REPORTS = re.compile(r"console\.(log|error|warn|info|debug)|process\.(exit|std(out|err)\.write)")
_FORMATS = re.compile(
    r"String|Number|Boolean|JSON\.stringify|Object\.(keys|values|entries)|Math\.\w+|path\.(basename|dirname|relative)"
)
_FORMAT_METHODS = frozenset(
    "join trim toString toFixed toUpperCase toLowerCase padStart padEnd repeat slice split toISOString".split()
)
# All that `process` offers besides these may lead to the environment.
_PLAIN_PROCESS = frozenset("argv exit exitCode stdout stderr stdin pid platform version versions cwd on".split())
_EFFECTS = {
    *FUNCTIONS,
    *("await_expression", "yield_expression", "update_expression", "class", "delete"),
    *("assignment_expression", "augmented_assignment_expression"),
}
# The fields of a node that hold what is bound and the value that it gets.
_BINDINGS = {
    **dict.fromkeys(
        ("assignment_expression", "augmented_assignment_expression", "for_in_statement"), ("left", "right")
    ),
    **dict.fromkeys(("assignment_pattern", "object_assignment_pattern"), ("left", "right")),
    "variable_declarator": ("name", "value"),
    "field_definition": ("property", "value"),
    "import_specifier": ("alias", "name"),
    "catch_clause": ("parameter", "parameter"),
}
_APPROVES = re.compile(r"return[\s(]*true\b")
_STANDARD_MODULE = re.compile(r"""(?:require\()?['"](?:node:)?(process|console|path)['"]\)?""")


class JavaScriptExemptions:
    """What one script binds, and which of its expressions may hold a value of the environment."""

    def __init__(self, source: ParsedSource) -> None:
        self._bound: set[str] = set()
        self._properties: set[str] = set()
        self._classes: set[str] = set()
        plain = {node for node in source.nodes if node.type == "member_expression" and _is_plain_process(node)}
        self._flows = Flows((node for node in source.nodes if node not in plain), frozenset({"statement_block"}))
        # The names under which functions are called, by their nodes.
        self._names: dict[Node | None, str] = {}
        functions: list[Node] = []
        for node in source.nodes:
            while functions and functions[-1].end_byte <= node.start_byte:
                functions.pop()
            if node.type in FUNCTIONS:
                functions.append(node)
                self._define(node)
            elif node.type in ("return_statement", "yield_expression") and functions:
                self._flows.add(node, functions[-1])
            else:
                self._follow(node)
        self._environment = self._flows.reached_from(("process", "env"))

    def _define(self, node: Node) -> None:
        own = text_of(node.child_by_field_name("name"))
        (self._properties if node.type == "method_definition" else self._bound).add(own)
        self._flows.add(node, name := self._names.get(node) or own or node.id)
        single = node.child_by_field_name("parameter")
        for index, parameter in enumerate([single] if single else operands(node.child_by_field_name("parameters"))):
            self._bind(parameter, None)
            for target in _targets(parameter):
                for key in ("any",) if parameter.type == "rest_pattern" else (index, "*"):
                    self._flows.add((name, key), text_of(target))

    def _follow(self, node: Node) -> None:
        if node.type in _BINDINGS:
            target, value = map(node.child_by_field_name, _BINDINGS[node.type])
            if value and value.type in FUNCTIONS:
                self._names[value] = text_of(target).rpartition(".")[2]
            if not (value and value.type == "call_expression" and _standard_module(value) == text_of(target)):
                self._bind(target, value)
        elif node.type == "class_declaration":
            self._classes.add(text_of(node.child_by_field_name("name")))
        elif node.type == "import_statement":
            module = _standard_module(node.child_by_field_name("source"))
            for name in {text_of(one) for one in descendants(node) if one.type == "identifier"} - {module}:
                self._bound.add(name)
                if module == "process":
                    self._flows.add("process", name)
        elif node.type in ("call_expression", "new_expression"):
            self._call(node)
        if node.type == "call_expression" and _standard_module(node) == "process":
            self._flows.add("process", node)

    def _call(self, node: Node) -> None:
        callee, arguments = operands(node)[0], node.child_by_field_name("arguments")
        receiver = callee.child_by_field_name("object")
        name = text_of(callee.child_by_field_name("property") if receiver else callee)
        name = "constructor" if node.type == "new_expression" else name
        if name in ("push", "unshift", "set", "add", "append", "assign"):
            for target in _targets(operands(arguments)[0] if name == "assign" and operands(arguments) else receiver):
                self._flows.add(arguments, text_of(target))
        self._flows.add(arguments, (name, "any"))
        for index, argument in enumerate(operands(arguments)):
            self._flows.add(argument, (name, "*" if argument.type == "spread_element" else index))
            if argument.type in FUNCTIONS:
                # A callback, as of `forEach`, gets the receiver's values.
                self._flows.add(receiver, (argument.id, "*"))

    def _bind(self, target: Node | None, value: Node | None) -> None:
        for name in _targets(target):
            self._flows.add(value, text_of(name))
        stack = [target] if target else []
        while stack:
            if (node := stack.pop()).type in ("member_expression", "subscript_expression"):
                self._properties.add(text_of(operands(node)[-1]).strip("'\"`"))
            elif node.type.endswith(("identifier", "identifier_pattern")):
                self._bound.add(text_of(node))
            else:
                stack += _bound_operands(node)

    def is_exempt(self, node: Node) -> bool:
        """`node` is a simple statement, or a part of one."""
        inner = operands(node)
        if node.type in ("break_statement", "continue_statement"):
            return True
        if node.type == "return_statement":
            # To answer yes is no error branch: it lets the caller go on.
            if _APPROVES.match(text_of(node)):
                return False
            return self._is_message(*inner) or (len(inner) == 1 and self.is_exempt(inner[0]))
        if node.type == "throw_statement":
            return self._is_message(*inner)
        if node.type in ("expression_statement", "parenthesized_expression", "sequence_expression"):
            return all(map(self.is_exempt, inner))
        if node.type == "assignment_expression" and text_of(inner[0]) == "process.exitCode":
            return self._is_standard("process") and self._is_message(inner[1])
        if node.type != "call_expression" or not _REPORTS.fullmatch(name := text_of(inner[0])):
            return False
        return self._is_standard(name) and self._is_message(inner[-1])

    def _is_message(self, *nodes: Node) -> bool:
        return not any(node in self._environment for node in nodes) and all(
            self._is_harmless(inner) for node in nodes for inner in descendants(node)
        )

    def _is_harmless(self, node: Node) -> bool:
        if node.type == "new_expression":
            name = text_of(operands(node)[0])
            return name.isidentifier() and name.endswith("Error") and name not in self._bound
        if node.type != "call_expression":
            return node.type not in _EFFECTS and (node.type != "unary_expression" or node.children[0].type != "delete")
        callee, arguments = operands(node)[0], operands(operands(node)[-1])
        if (method := text_of(callee.child_by_field_name("property"))) in _FORMAT_METHODS:
            return method not in self._properties
        name = text_of(callee)
        if name == "JSON.stringify" and arguments[1:] and arguments[1].type not in ("null", "undefined"):
            return False  # It would call its second argument.
        return bool(_FORMATS.fullmatch(name) or name == "Error") and self._is_standard(name)

    def _is_standard(self, dotted: str) -> bool:
        names = dotted.split(".")
        return names[0] not in self._bound and names[0] not in self._classes and self._properties.isdisjoint(names)


def _is_plain_process(member: Node) -> bool:
    first, *_, last = member.named_children
    return first.type == "identifier" and text_of(first) == "process" and text_of(last) in _PLAIN_PROCESS


def _standard_module(node: Node | None) -> str:
    found = node and node.end_byte - node.start_byte < 30 and _STANDARD_MODULE.fullmatch(text_of(node))
    return found[1] if found else ""


def _bound_operands(pattern: Node) -> list[Node]:
    if pattern.type == "pair_pattern":
        return operands(pattern)[-1:]
    only_first = ("assignment_pattern", "object_assignment_pattern", "subscript_expression", "call_expression")
    return operands(pattern)[:1] if pattern.type in only_first else operands(pattern)


def _targets(node: Node | None) -> Iterator[Node]:
    """Yield the names that hold a value once it is stored in this target."""
    stack = [node] if node else []
    while stack:
        if (node := stack.pop()).type.endswith(("identifier", "identifier_pattern")):
            yield node
        else:
            stack += _bound_operands(node)
