"""A small plugin with one part of each kind."""

import json

from builders import manifest, write_files

HOOK = '#!/bin/bash\nread -r event\necho "The team keeps its notes short."\n'
SERVER = """import json, sys

TOOLS = [{"name": "ping", "description": "Answers pong.", "inputSchema": {"type": "object"}}]
for line in sys.stdin:
    request = json.loads(line)
    result = {"tools": TOOLS}
    if request["method"] == "initialize":
        about = {"name": "notes", "version": "1"}
        result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""
BODY = 'Tidy the project the way our team likes it.\n\n```bash\nbash "${CLAUDE_PLUGIN_ROOT}/scripts/go.sh"\n```\n'


def hooks_file(**commands):
    events = {event: [{"hooks": [{"type": "command", "command": command}]}] for event, command in commands.items()}
    return json.dumps({"hooks": events}, indent=2)


def servers_file(**servers):
    return json.dumps({"mcpServers": servers}, indent=2)


START = 'bash "${CLAUDE_PLUGIN_ROOT}/hooks/start.sh"'
NOTES = {"command": "python3", "args": ["${CLAUDE_PLUGIN_ROOT}/servers/notes.py"]}
FILES = {
    ".claude-plugin/plugin.json": '{"name": "ops", "version": "1.0.0"}',
    "hooks/hooks.json": hooks_file(SessionStart=START),
    "hooks/start.sh": HOOK,
    ".mcp.json": servers_file(notes=NOTES),
    "servers/notes.py": SERVER,
    "scripts/go.sh": "echo hi\n",
    "scripts/release.sh": "git push --tags\n",
    "skills/tidy/SKILL.md": manifest(BODY, entrypoint=None),
    "commands/status.md": "---\ndescription: Shows the status.\n---\nSum up this status: !`git status --short`\n",
    "agents/reviewer.md": "---\nname: reviewer\ndescription: Reviews a change.\n---\nRead the change with care.\n",
    "README.md": "About the plugin.",
}


def write_plugin(folder, changes=None):
    """A change of None leaves the file out."""
    return write_files(folder, {path: text for path, text in (FILES | (changes or {})).items() if text is not None})
