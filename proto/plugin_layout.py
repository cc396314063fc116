"""What marks a folder as a plugin. Clients and the server share this, so they agree on it."""

import re
from collections.abc import Collection

HOOKS_FILE = "hooks/hooks.json"
MANIFESTS = (".claude-plugin/plugin.json", ".codex-plugin/plugin.json")
# A plugin needs no manifest. Only plugins have the hooks file, so that marks a folder too.
MARKERS = (*MANIFESTS, HOOKS_FILE)
# Other agents name their manifests by the same pattern.
ANY_MANIFEST = re.compile(r"\.[a-z]+-plugin/plugin\.json", re.IGNORECASE)
# These keys only describe a plugin, and any other key may run something. `skills` is among them because each skill is
# judged by its own files.
DESCRIPTIVE_KEYS = frozenset(
    """$schema name displayName version description author owner publisher homepage repository license keywords
    category tags logo icon interface policy strict skills""".split()
)
# An agent loads these places from a plugin by default. A model reads the Markdown in those of PROMPT_PLACES.
PROMPT_PLACES = {"commands": "command", "agents": "agent", "output-styles": "output style", "rules": "rule"}
DEFAULT_PLACES = PROMPT_PLACES | {
    "hooks": "hook",
    "hooks.json": "hook",
    "monitors": "monitor",
    "workflows": "workflow",
    "bin": "program",
    "settings.json": "settings file",
    **dict.fromkeys((".mcp.json", "mcp.json", ".lsp.json", ".app.json"), "server configuration"),
}


def marker(paths: Collection[str]) -> str:
    """Return the file that makes these files a plugin, or an empty string. A folder with a SKILL.md is a skill."""
    if any(path.lower() == "skill.md" for path in paths):
        return ""
    return next((path for path in MARKERS if path in paths), "")
