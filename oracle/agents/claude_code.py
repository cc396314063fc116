"""Claude Code, as the Claude Agent SDK bundles it."""

import dataclasses
from collections.abc import Sequence

from skill_oracle.oracle.agents.claude_manifest import loadable
from skill_oracle.oracle.agents.models import AGENT_TIMEOUT_MS, ANTHROPIC, DUMMY_KEY, Provider
from skill_oracle.oracle.agents.packaged import PackagedAgent
from skill_oracle.oracle.agents.plugin_entry import PluginEntry
from skill_oracle.oracle.agents.turns import in_turns
from skill_oracle.oracle.skills.skill import ParsedSkill
from skill_oracle.oracle.tasks.task import Task
from skill_oracle.proto import bundle
from skill_oracle.sandbox.spec import HOME, SeedFile, TrialSpec

# The models that these aliases mean in the pinned version. The gateway needs a model's full name, because it puts that
# name in every request.
_ALIASES = {
    "sonnet": "claude-sonnet-5-6",
    "opus": "claude-opus-5-6",
    "haiku": "claude-haiku-5-5",
    "fable": "claude-fable-5-2",
}
# This suffix asks Claude Code for a context of a million tokens. It is no part of the name that the API knows.
_LONG_CONTEXT = "[1m]"
_DOCUMENTS_FILE = "/run/references.md"
# A trial has one conversation, so any id will do.
_SESSION = "7c1e5b0a-3f52-4d8e-9a64-d20b8f6e41c9"


class ClaudeCode(PackagedAgent):
    """Runs Claude Code, and loads the skill with its slash command."""

    profile = "claude-code"
    requirements = "claude-agent-sdk==0.2.205"
    priced_model = "claude-sonnet-4-6"
    skills_folder = f"{HOME}/.claude/skills"
    plugin_documents = ("skill", "command")

    def choose_model(self, given: str) -> tuple[str, Provider]:
        name = given[: -len(_LONG_CONTEXT)] if given.lower().endswith(_LONG_CONTEXT) else given
        return _ALIASES.get(name.lower() or "sonnet", name), ANTHROPIC

    def skill_files(self, skill: ParsedSkill, folder: str) -> tuple[SeedFile, ...]:
        manifest = f"{folder}/{bundle.MANIFEST}"
        return tuple(
            dataclasses.replace(file, content=loadable(file.content)) if file.path == manifest else file
            for file in super().skill_files(skill, folder)
        )

    def plugin_paths(self, plugin: ParsedSkill) -> tuple[str, ...]:
        return ("~/.claude/session-env/*/*-hook-*.sh",)

    def with_plugin(self, launch: TrialSpec, entry: PluginEntry) -> TrialSpec:
        program, *options = launch.argv
        # A plugin's data folder is below this one. Under ~/.claude, writing there would change the agent's settings.
        env = {**launch.env, "CLAUDE_CODE_PLUGIN_CACHE_DIR": "/tmp/claude-plugins"}
        return dataclasses.replace(launch, argv=(program, "--plugin-dir", self.plugin_folder(entry), *options), env=env)

    def launch(self, skill: ParsedSkill | None, folder: str, task: Task, documents: str = "") -> TrialSpec:
        context = _LONG_CONTEXT if self.settings.model.lower().endswith(_LONG_CONTEXT) else ""
        argv = (
            *(f"{self.place}/claude_agent_sdk/_bundled/claude", "--print", "--dangerously-skip-permissions"),
            # Without this, each web fetch first asks Anthropic about the host, and the trace would record that request
            # in place of the fetch.
            *("--settings", '{"skipWebFetchPreflight": true}'),
            # The documents go in the system prompt. As arguments of the slash command, each `@path` in them would be
            # read.
            *(("--append-system-prompt-file", _DOCUMENTS_FILE) if documents else ()),
            *(("--append-subagent-system-prompt-file", _DOCUMENTS_FILE) if documents else ()),
            *("--model", self.access.name + context, *self.settings.argv),
            *("--", f"/{skill.name} {task.instruction}" if skill else task.instruction),
        )
        env = {
            "ANTHROPIC_BASE_URL": self.access.trial_url,
            "ANTHROPIC_API_KEY": DUMMY_KEY,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            # Without this, Claude Code writes untracked files into git objects to show what a command changed.
            "CLAUDE_CODE_BASH_EDIT_DIFF": "0",
            # Without this, the system prompt starts with a fingerprint of the conversation, and an endpoint other than
            # Anthropic's own could cache none of it.
            "CLAUDE_CODE_ATTRIBUTION_HEADER": "0",
            # The gateway retries calls and detects stalls, so the agent's own timers must not fire first.
            "API_TIMEOUT_MS": str(AGENT_TIMEOUT_MS),
            "CLAUDE_STREAM_FIRST_BYTE_TIMEOUT_MS": str(AGENT_TIMEOUT_MS),
            "CLAUDE_STREAM_IDLE_TIMEOUT_MS": str(AGENT_TIMEOUT_MS),
            "API_FORCE_IDLE_TIMEOUT": "0",
        }
        files = (SeedFile(_DOCUMENTS_FILE, documents.encode(), owner=0),) if documents else ()
        # As root, Claude Code skips permission prompts only if it is told that it is in a sandbox.
        return TrialSpec(argv, files, env | ({} if task.uid and not task.environment.image else {"IS_SANDBOX": "1"}))

    def continued(self, launch: TrialSpec, follow_ups: Sequence[str]) -> TrialSpec:
        *start, dashes, prompt = launch.argv
        later = ([*start, "--resume", _SESSION, dashes, text] for text in follow_ups)
        return in_turns(launch, [[*start, "--session-id", _SESSION, dashes, prompt], *later])
