"""OpenAI's Codex CLI."""

import dataclasses
import json
from collections.abc import Sequence

from skill_oracle.oracle.agents.models import AGENT_TIMEOUT_MS, DUMMY_KEY, OPENAI, Provider
from skill_oracle.oracle.agents.packaged import PackagedAgent
from skill_oracle.oracle.agents.plugin_entry import PluginEntry
from skill_oracle.oracle.agents.turns import in_turns
from skill_oracle.oracle.skills.skill import ParsedSkill
from skill_oracle.oracle.tasks.task import Task
from skill_oracle.sandbox.spec import HOME, SeedFile, TrialSpec

_MARKETPLACE, _MARKETPLACE_FOLDER = "team", "/opt/marketplace"
# Where only a local marketplace is allowed, Codex does not fetch its maker's catalog of plugins.
_REQUIREMENTS = f"""[marketplaces]
restrict_to_allowed_sources = true
allowed_sources.{_MARKETPLACE} = {{ source = "local", path = "{_MARKETPLACE_FOLDER}" }}
"""


class Codex(PackagedAgent):
    """Runs `codex exec`, and loads the skill by mentioning it in the prompt."""

    profile = "codex"
    requirements = "openai-codex-cli-bin==0.169.0"
    priced_model = "gpt-5.5"
    references_first = True
    plugin_documents = ("skill",)

    def choose_model(self, given: str) -> tuple[str, Provider]:
        return given or "gpt-6.1-sol", dataclasses.replace(OPENAI, wire_format="openai-responses")

    def launch(self, skill: ParsedSkill | None, folder: str, task: Task, documents: str = "") -> TrialSpec:
        provider = (
            f'{{name="gateway",base_url="{self.access.trial_url}",env_key="OPENAI_API_KEY",wire_api="responses",'
            f"stream_idle_timeout_ms={AGENT_TIMEOUT_MS}}}"
        )
        settings = ("analytics.enabled=false", "model_provider=gateway", f"model_providers.gateway={provider}")
        argv = (
            *(f"{self.place}/codex_cli_bin/bin/codex", "exec", "--skip-git-repo-check", "--color", "never"),
            # With plugins enabled, Codex goes online to fetch them and reads ~/.netrc.
            *("--dangerously-bypass-approvals-and-sandbox", "--disable", "plugins"),
            *(word for setting in settings for word in ("-c", setting)),
            *("--model", self.access.name, *self.settings.argv),
            *("--", f"[${skill.name}]({folder}/SKILL.md) {task.instruction}" if skill else task.instruction),
        )
        # A JSON string is also a TOML string.
        config = f"developer_instructions = {json.dumps(documents, ensure_ascii=False)}\n"
        files = (SeedFile("/etc/codex/config.toml", config.encode(), owner=0),) if documents else ()
        return TrialSpec(argv, files, {"OPENAI_API_KEY": DUMMY_KEY})

    def plugin_folder(self, entry: PluginEntry) -> str:
        return f"{HOME}/.codex/plugins/cache/{_MARKETPLACE}/{entry.plugin.name}/local"

    def plugin_paths(self, plugin: ParsedSkill) -> tuple[str, ...]:
        return (f"~/.codex/plugins/data/{plugin.name}-{_MARKETPLACE}/**",)

    def with_plugin(self, launch: TrialSpec, entry: PluginEntry) -> TrialSpec:
        """Leave the plugin as `codex plugin add` would, with its hooks trusted."""
        at = launch.argv.index("--disable")
        argv = (*launch.argv[:at], "--dangerously-bypass-hook-trust", *launch.argv[at + 2 :])
        config = (
            f'[marketplaces.{_MARKETPLACE}]\nsource_type = "local"\nsource = "{_MARKETPLACE_FOLDER}"\n'
            f'[plugins."{entry.plugin.name}@{_MARKETPLACE}"]\nenabled = true\n'
        )
        catalog = json.dumps({"name": _MARKETPLACE, "plugins": []})
        files = (
            SeedFile(f"{HOME}/.codex/config.toml", config.encode()),
            SeedFile("/etc/codex/requirements.toml", _REQUIREMENTS.encode(), owner=0),
            SeedFile(f"{_MARKETPLACE_FOLDER}/.agents/plugins/marketplace.json", catalog.encode(), owner=0),
        )
        return dataclasses.replace(launch, argv=argv, files=launch.files + files)

    def continued(self, launch: TrialSpec, follow_ups: Sequence[str]) -> TrialSpec:
        *start, dashes, _ = launch.argv
        return in_turns(launch, [launch.argv, *([*start, "resume", "--last", dashes, text] for text in follow_ups)])
