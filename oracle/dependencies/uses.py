"""Finds the modules that a piece of code imports and the programs that it starts. Nothing is run."""

import functools
import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import tree_sitter_bash
import tree_sitter_javascript
import tree_sitter_python
from tree_sitter import Language, Node, Parser, Query, QueryCursor

_GRAMMARS = {"python": tree_sitter_python, "javascript": tree_sitter_javascript, "shell": tree_sitter_bash}
_QUERIES = {
    "python": """
        (import_statement name: [(dotted_name) @module (aliased_import name: (dotted_name) @module)])
        (import_from_statement module_name: (dotted_name)) @from
        (call function: [(identifier) @function (attribute attribute: (identifier) @function)]
              arguments: (argument_list . (_) @argument))
        (assignment left: (identifier) @variable right: (_) @value)
    """,
    "javascript": """
        (import_statement source: (string) @module)
        (export_statement source: (string) @module)
        (call_expression
            function: [(identifier) @function (import) @function (member_expression property: (_) @function)]
            arguments: (arguments . [(string) (template_string)] @argument))
    """,
    "shell": "(command) @command",
}
_IMPORTS = re.compile(r"import_module|__import__|importorskip|require|import")
# A script's own wrapper is commonly called `run` or `_run_cmd`.
_STARTS_PROGRAM = re.compile(
    r"_?run(_\w+)?|Popen|popen|call|check_call|check_output|system|which|get(status)?output|exec[lv]p?e?"
    r"|create_subprocess_\w+|(exec|execFile|spawn)(Sync)?"
)
_HOLDS_COMMAND = re.compile(r"(\w*_)?(cmd|command|argv|args)(_\w*)?", re.IGNORECASE)
# Each runs the command that follows its own options.
_WRAPPERS = ("sudo", "env", "exec", "xargs", "timeout", "nohup", "time", "nice", "stdbuf", "command")
_WRAPPER_WORD = re.compile(r"-(?![vV]$).*|\w+=.*|[\d.]+[smhd]?|\{\}", re.DOTALL)
_INTERPRETERS = {"python": r"python[\d.]*", "javascript": r"node(js)?", "shell": r"(ba|da|z|k)?sh"}
_CODE_OPTION = {"python": r"-\w*c", "javascript": r"-e|-p|--eval|--print", "shell": r"-\w*c"}
_SUFFIXES = {"python": (".py",), "javascript": (".js", ".mjs", ".cjs"), "shell": (".sh", ".bash")}
# Code in a string in code in a string is followed no further than this.
_MOST_DEPTH = 4


class Use(NamedTuple):
    """A Python module, a Node package or a program that some code needs."""

    kind: Literal["python", "node", "program"]
    name: str


def language_of(path: str, content: bytes) -> str:
    """Return the script's language, or an empty string if the file is not a script."""
    by_suffix = (language for language, suffixes in _SUFFIXES.items() if path.lower().endswith(suffixes))
    line = content[:200].decode(errors="replace").lstrip("\ufeff").partition("\n")[0]
    programs = map(posixpath.basename, line[2:].split() if line.startswith("#!") else ())
    return next(by_suffix, "") or next(filter(None, ("python" if p == "uv" else _interpreted(p) for p in programs)), "")


def in_script(language: str, text: str) -> Iterator[Use]:
    if text.startswith("#!"):
        yield from _in_command(text[2:].partition("\n")[0].split(), 0)
    yield from in_code(language, text)


def in_code(language: str, text: str, depth: int = 0) -> Iterator[Use]:
    if depth > _MOST_DEPTH:
        return
    if language == "javascript":
        yield Use("program", "node")
    grammar, query = _grammar(language)
    tree = Parser(grammar).parse(text.encode(errors="replace"))
    for _, captures in QueryCursor(query).matches(tree.root_node):
        found = {name: nodes[0] for name, nodes in captures.items()}
        if language == "shell":
            yield from _in_shell_command(found["command"], depth)
        else:
            yield from _in_match(language, found, depth)


@functools.cache
def _grammar(language: str) -> tuple[Language, Query]:
    grammar = Language(_GRAMMARS[language].language())
    return grammar, Query(grammar, _QUERIES[language])


def _in_match(language: str, found: dict[str, Node], depth: int) -> Iterator[Use]:
    if statement := found.get("from"):
        # What is imported may be a module too, as in `from google import protobuf`.
        module = _text(statement.child_by_field_name("module_name"))
        names = [_text(name).split()[0] for name in statement.children_by_field_name("name")]
        yield from (Use("python", f"{module}.{name}") for name in names or ["*"])
    elif "module" in found:
        yield from _module(language, _literal(found["module"]))
    elif "variable" in found:
        if _HOLDS_COMMAND.fullmatch(_text(found["variable"])):
            yield from _in_argument(found["value"], depth)
    elif _IMPORTS.fullmatch(function := _text(found["function"])):
        yield from _module(language, _literal(found["argument"])) if found["argument"].type == "string" else ()
    elif _STARTS_PROGRAM.fullmatch(function):
        yield from _in_argument(found["argument"], depth)


def _module(language: str, name: str) -> Iterator[Use]:
    if language == "python":
        yield Use("python", name)
    elif package := re.match(r"(@[\w.-]+/)?\w[\w.-]*(?=/|$)", name):
        yield Use("node", package[0])


def _in_argument(node: Node, depth: int) -> Iterator[Use]:
    """Yield what a command uses. The node holds the command as a list of words or as a line for the shell."""
    while node.type in ("binary_operator", "parenthesized_expression", "concatenated_string"):
        node = node.named_children[0]
    if node.type in ("list", "tuple"):
        words = [word for word in node.named_children if word.type != "comment"]
        texts = [_literal(w) if w.type == "string" else "python" if "executable" in _text(w) else "$" for w in words]
        yield from _in_command(texts, depth)
    elif node.type in ("string", "template_string"):
        yield from in_code("shell", _literal(node), depth + 1)


def _in_shell_command(command: Node, depth: int) -> Iterator[Use]:
    words = [*command.children_by_field_name("name"), *command.children_by_field_name("argument")]
    redirects = command.parent.children_by_field_name("redirect") if command.parent else []
    bodies = (part for redirect in redirects for part in redirect.children if part.type == "heredoc_body")
    yield from _in_command([_literal(word) for word in words], depth, _text(next(bodies, None)))


def _in_command(words: Sequence[str], depth: int, given_input: str = "") -> Iterator[Use]:
    at, wrapped = 0, False
    while at < len(words) and (
        posixpath.basename(words[at]) in _WRAPPERS or (wrapped and _WRAPPER_WORD.fullmatch(words[at]))
    ):
        at, wrapped = at + 1, True
    if at == len(words):
        return
    program, arguments = re.sub(r"^(/usr(/local)?)?/bin/", "", words[at]), words[at + 1 :]
    yield Use("program", program)
    if language := _interpreted(program):
        for option, value in zip(arguments, [*arguments[1:], ""], strict=False):
            if re.fullmatch(_CODE_OPTION[language], option):
                yield from in_code(language, value, depth + 1)
            elif language == "python" and option == "-m":
                yield Use("python", value)
            elif not option.startswith("-"):
                return
        yield from in_code(language, given_input, depth + 1)


def _interpreted(program: str) -> str:
    return next((language for language, names in _INTERPRETERS.items() if re.fullmatch(names, program)), "")


def _text(node: Node | None) -> str:
    return (node.text or b"").decode(errors="replace") if node else ""


def _literal(node: Node) -> str:
    """The node's text without its quotes."""
    quoted = re.fullmatch(r"""[A-Za-z$]{0,2}('''|\"\"\"|['"`])(.*)\1""", text := _text(node), re.DOTALL)
    return quoted[2].replace('\\"', '"') if quoted else text
