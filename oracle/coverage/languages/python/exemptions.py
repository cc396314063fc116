"""Decides which Python statements only leave or report a message, and so need not run."""

import re
from collections.abc import Iterator

from tree_sitter import Node

from skill_oracle.oracle.coverage.languages.flows import Flows
from skill_oracle.oracle.coverage.languages.syntax import ParsedSource, descendants, operands, text_of

# The names through which a script gets at its environment.
_ENVIRONMENT = "environ environb getenv getenvb expandvars __dict__ __globals__ globals locals".split()
_REPORTS = re.compile(
    r"print|exit|quit|sys\.exit|os\._exit|(sys\.)?std(out|err)\.(write|flush)|warnings\.warn|traceback\.print_exc"
    r"|(pprint\.)?pprint|(click|typer)\.s?echo|pytest\.(fail|skip)"
    r"|(\w+\.)?(?i:_*(\w+_)?log(ger|ging)?)\.(debug|info|warn|warning|error|exception|critical|fatal)"
    r"|(\w+\.)?(\w*parser|ap|p)\.(error|exit|print_help|print_usage)"
)
_FORMATS = re.compile(
    r"str|repr|ascii|len|int|float|bool|round|abs|sum|min|max|sorted|list|tuple|set|dict|type|format|isinstance"
    r"|json\.dumps|traceback\.format_exc|os\.path\.(basename|dirname)|shlex\.quote"
)
_FORMAT_METHODS = frozenset(
    "join format strip lstrip rstrip lower upper title capitalize ljust rjust center split splitlines "
    "decode keys values items as_posix isoformat".split()
)
_EXCEPTION = re.compile(r"(\w+\.)*([A-Z]\w*)?(Error|Exception|Exit|Warning|Interrupt|Iteration|Abort|BadParameter)")
_APPROVES = re.compile(r"return[\s(]*True\b")
_STREAM = re.compile(r"(sys\.)?std(out|err)")
# Keywords whose value is called, or is written to.
_ACTIVE_KEYWORDS = {"key", "default", "cls", "file", "stream"}
_EFFECTS = {"await", "yield", "named_expression", "dictionary_splat"}
# The fields of a node that hold what is bound and the value that it gets.
_BINDINGS = {
    **dict.fromkeys(("assignment", "augmented_assignment", "for_statement", "for_in_clause"), ("left", "right")),
    **dict.fromkeys(("named_expression", "default_parameter", "typed_default_parameter"), ("name", "value")),
    "aliased_import": ("alias", "name"),
}
_STANDARD_IMPORTS = {"sys", "os", "pprint", "typing", "typing_extensions"}


class PythonExemptions:
    """What one script binds, and which of its expressions may hold a value of the environment."""

    def __init__(self, source: ParsedSource) -> None:
        self._bound: set[str] = set()
        self._attributes: set[str] = set()
        self._functions: set[str] = set()
        self._classes: set[str] = set()
        self._imported: set[str] = set()
        self._flows = Flows(source.nodes, frozenset({"block", "module"}))
        functions: list[Node] = []
        for node in source.nodes:
            while functions and functions[-1].end_byte <= node.start_byte:
                functions.pop()
            if node.type in ("function_definition", "class_definition"):
                functions.append(node)
                self._define(node, [text_of(outer.child_by_field_name("name")) for outer in functions[-2:]])
            elif node.type in ("return_statement", "yield") and functions:
                self._flows.add(node, text_of(functions[-1].child_by_field_name("name")))
            else:
                self._follow(node)
        self._environment = self._flows.reached_from(_ENVIRONMENT)

    def _define(self, node: Node, names: list[str]) -> None:
        (self._functions if node.type == "function_definition" else self._classes).add(names[-1])
        callee = names[0] if names[-1] == "__init__" else names[-1]
        parameters = [name for one in operands(node.child_by_field_name("parameters")) for name in _parameter(one)]
        for index, name in enumerate(name for name in parameters if name not in ("self", "cls")):
            self._bound.add(name)
            for key in (index, name, "*"):
                self._flows.add((callee, key), name)
        for one in operands(node.child_by_field_name("parameters")):
            if text_of(one).startswith("*"):
                for name in _parameter(one):
                    self._flows.add((callee, "any"), name)

    def _follow(self, node: Node) -> None:
        if node.type in _BINDINGS:
            target, value = map(node.child_by_field_name, _BINDINGS[node.type])
            if (text_of(target), value and value.type) != ("TYPE_CHECKING", "false"):
                self._bind(target, value)
        elif node.type == "as_pattern":
            self._bind(operands(node)[-1], operands(node)[0])
        elif node.type == "match_statement":
            for case in operands(node.child_by_field_name("body")):
                self._bind(operands(case)[0], node.child_by_field_name("subject"))
        elif node.type == "lambda_parameters":
            self._bound.update(name for one in operands(node) for name in _parameter(one))
        elif node.type == "import_from_statement":
            if text_of(node.child_by_field_name("module_name")) not in _STANDARD_IMPORTS:
                self._imported.update(map(text_of, node.children_by_field_name("name")))
        elif node.type == "call" and (callee := node.child_by_field_name("function")):
            arguments = node.child_by_field_name("arguments")
            name = text_of(callee.child_by_field_name("attribute") if callee.type == "attribute" else callee)
            if name in ("update", "append", "extend", "add", "insert", "setdefault", "write"):
                for receiver in _targets(callee.child_by_field_name("object")):
                    self._flows.add(arguments, text_of(receiver))
            if name == "setattr":
                self._attributes.update(text_of(one).strip("'\"") for one in operands(arguments)[1:2])
            self._flows.add(arguments, (name, "any"))
            for index, argument in enumerate(operands(arguments)):
                keyword = text_of(argument.child_by_field_name("name")) if argument.type == "keyword_argument" else ""
                self._flows.add(argument, (name, "*" if argument.type.endswith("splat") else keyword or index))

    def _bind(self, target: Node | None, value: Node | None) -> None:
        for name in _targets(target):
            self._flows.add(value, text_of(name))
        stack = [target] if target else []
        while stack:
            if (node := stack.pop()).type == "identifier":
                self._bound.add(text_of(node))
            elif node.type == "attribute":
                self._attributes.add(text_of(node.child_by_field_name("attribute")))
            elif node.type == "subscript":
                if re.search(r"builtins|globals|__dict__", text_of(node.child_by_field_name("value"))):
                    self._bound.add(text_of(node.child_by_field_name("subscript")).strip("'\""))
            else:
                stack += operands(node)

    def is_rebound(self, name: str) -> bool:
        """Whether a plain name may mean something else than the builtin or standard module of that name."""
        return any(name in names for names in (self._bound, self._functions, self._classes, self._imported))

    def is_exempt(self, node: Node) -> bool:
        """`node` is a simple statement, or a part of one."""
        inner = operands(node)
        if node.type in ("return_statement", "break_statement", "continue_statement"):
            # To answer yes is no error branch: it lets the caller go on.
            return self.is_message(*inner) and not _APPROVES.match(text_of(node))
        if node.type == "raise_statement":
            if inner and inner[0].type == "call":
                return self._is_exception(inner[0]) and self.is_message(*_arguments(inner[0]), *inner[1:])
            return self.is_message(*inner)
        if node.type in ("expression_statement", "parenthesized_expression") and len(inner) == 1:
            return self.is_exempt(inner[0])
        return node.type == "call" and self._is_report(node) and self.is_message(*_arguments(node))

    def is_message(self, *nodes: Node) -> bool:
        """Whether these are made of literals, variables that are not from the environment, and plain formatting."""
        return not any(node in self._environment for node in nodes) and all(
            self._is_harmless(inner) for node in nodes for inner in descendants(node)
        )

    def _is_harmless(self, node: Node) -> bool:
        if node.type == "keyword_argument" and text_of(node.child_by_field_name("name")) in _ACTIVE_KEYWORDS:
            value = text_of(node.child_by_field_name("value"))
            return bool(_STREAM.fullmatch(value) or value in ("str", "repr", "len")) and self._is_standard(value)
        if node.type == "call" and (callee := node.child_by_field_name("function")):
            if callee.type == "attribute" and (name := text_of(callee.children[-1])) in _FORMAT_METHODS:
                return name not in self._functions and name not in self._attributes
            return bool(_FORMATS.fullmatch(text_of(callee))) and self._is_standard(text_of(callee))
        return node.type not in _EFFECTS

    def _is_standard(self, dotted: str) -> bool:
        first, *rest = dotted.split(".")
        return not self.is_rebound(first) and self._attributes.isdisjoint(rest or [first])

    def _is_report(self, call: Node) -> bool:
        if not _REPORTS.fullmatch(name := text_of(call.child_by_field_name("function"))):
            return False
        if re.search(r"(?i)log|parser|^a?p\.", name):
            # Loggers and parsers are variables, so only their methods can be checked.
            method = name.rpartition(".")[2]
            return method not in self._functions and method not in self._attributes
        if name.endswith("pprint") and len([one for one in _arguments(call) if one.type != "keyword_argument"]) > 1:
            return False
        return self._is_standard(name) and (name != "print" or self._attributes.isdisjoint({"stdout"}))

    def _is_exception(self, call: Node) -> bool:
        name = text_of(call.child_by_field_name("function"))
        last = name.rpartition(".")[2]
        known = name in self._classes or bool(_EXCEPTION.fullmatch(name))
        return known and not any(last in names for names in (self._bound, self._functions, self._attributes))


def _arguments(call: Node) -> list[Node]:
    return operands(call.child_by_field_name("arguments"))


def _parameter(node: Node) -> list[str]:
    while node.type != "identifier" and node.named_child_count:
        node = node.named_children[0]
    return [text_of(node)] if node.type == "identifier" else []


def _targets(node: Node | None) -> Iterator[Node]:
    """Yield the names that hold a value once it is stored in this target."""
    stack = [node] if node else []
    while stack:
        if (node := stack.pop()).type != "identifier":
            stack += operands(node)[:1] if node.type in ("subscript", "call") else operands(node)
        elif text_of(node) not in ("self", "cls", "os", "sys"):
            yield node
