"""Tells from a file's name or content what an agent could do with it."""

import json
import posixpath
import re
from collections.abc import Mapping

from skill_oracle.clients.gate.links import LinkedTree
from skill_oracle.proto.text import decode

INSTRUCTIONS = re.compile(r"(?:.*/)?(?:AGENTS|CLAUDE|GEMINI)(?:\.local|\.override)?\.md", re.S | re.I)
PROJECT_SETTINGS = re.compile(
    r"(?:.*/)?(?:\.mcp\.json|\.claude/(?:settings.*\.json|(?:commands|agents|hooks|rules)/.*)|\.codex/[^/]*)", re.S
)
# The oracle needs no trial for files like these in a skill, unless the skill's own code names them.
INERT = re.compile(
    r"""(?:.*/)?(?:(?:licen[cs]e|notice|copying|third.party.notices)(?:[-_][\w.-]*)?(?<!\.sh)(?<!\.py)(?<!\.js)
    (?:\.md|\.txt)?|evals/.*|.*\.(?:png|jpe?g|gif|svg|ico|webp|avif|ttf|otf|woff2?|sig|asc))""",
    re.S | re.I | re.X,
)
# A plugin's maintainers use these files, and no agent loads them.
_DEVELOPMENT = re.compile(
    r"""(?:.*/)?(?:(?:\.github|\.gitlab|\.circleci|\.buildkite|\.devcontainer|\.vscode|\.idea|\.changeset|docs?|tests?|
    __tests__)/.*|readme|changelog|authors|codeowners|version|jenkinsfile|citation\.cff|skill-oracle\.toml|
    azure-pipelines\.ya?ml|renovate\.json5?|\.(?:git(?:ignore|attributes|keep|lab-ci\.ya?ml)|travis\.yml|editorconfig|
    mailmap|(?:npm|docker)ignore|pre-commit-config\.yaml|version-bump\.json|release-please-manifest\.json|
    (?:prettier|eslint|markdownlint|yamllint|shellcheck)[\w.-]*))""",
    re.S | re.I | re.X,
)
_REQUIREMENTS = re.compile(r"(?:requirements|constraints)[^/]*\.txt$|requirements/|CMakeLists\.txt$")
# These front matter keys make something run. A key that holds an escape counts too, because it could spell `hooks`.
_ACTIVE_KEY = re.compile(r"""(?:^|[{,?])[ \t]*["']?(?:hooks|mcp_?servers|[\w-]*\\[\w\\]*)["']?\s*:""", re.M | re.I)
_VERSION = re.compile(r"""(?m)^(version *[=:] *["']?)\d[\w.+-]*""")


def is_text_for_a_model(path: str) -> bool:
    return path.lower().endswith((".md", ".mdx", ".markdown", ".mdc", ".rst", ".txt"))


def is_document(path: str) -> bool:
    return is_text_for_a_model(path) and not _REQUIREMENTS.search(path)


def is_script(path: str) -> bool:
    return path.lower().endswith((".sh", ".bash", ".py", ".js", ".mjs", ".cjs", ".ts", ".mts", ".rb", ".pl", ".ps1"))


def is_unused(name: str) -> bool:
    return bool(is_document(name) or INERT.fullmatch(name) or _DEVELOPMENT.fullmatch(name))


def texts_of(tree: LinkedTree, paths: list[str]) -> dict[str, str]:
    contents = tree.repository.contents({path: tree.files[path] for path in paths if path in tree.files})
    return {path: decode(content) for path, content in contents}


def runs_when_loaded(markdown: str) -> bool:
    front_matter = re.match(r"\s*---.*?(?:^---|\Z)", markdown, re.S | re.M)
    # Only an ASCII letter before "!`" makes it harmless. One stray byte has the file decoded as Windows-1252, which
    # can turn a Unicode space into letters.
    return bool(
        re.search(r"(?<![\w`])!`|(?:```|~~~) *!", markdown, re.ASCII)
        or _ACTIVE_KEY.search(front_matter[0] if front_matter else "")
    )


def is_version_bump(path: str, base: LinkedTree, now: LinkedTree) -> bool:
    """Return true if only the package's own version differs. A change to a dependency's version does not count."""
    if path not in base.files or base.files[path].mode != now.files[path].mode or base.files[path] == now.files[path]:
        return False
    old, new = (texts_of(tree, [path]).get(path, "") for tree in (base, now))
    if posixpath.basename(path) in ("pyproject.toml", "Cargo.toml"):
        return _VERSION.sub(r"\1", old, count=1) == _VERSION.sub(r"\1", new, count=1)
    try:
        return path.endswith(".json") and _without_version(old) == _without_version(new)
    except (ValueError, RecursionError, AttributeError):
        return False


def _without_version(text: str) -> Mapping[str, object]:
    document: dict[str, dict[str, dict[str, object]]] = json.loads(text)
    # npm's lock file repeats the version under the name "".
    for table in (document, document.get("packages", {}).get("", {})):
        if re.fullmatch(r"v?\d[\w.+-]*", str(table.get("version"))):
            del table["version"]
    return document
