"""OpenAI's Codex CLI."""

import dataclasses
import json
from collections.abc import Sequence

from skill_oracle.oracle.agents.models import AGENT_TIMEOUT_MS, DUMMY_KEY, OPENAI, Provider
from skill_oracle.oracle.agents.packaged import PackagedAgent
from skill_oracle.oracle.agents.turns import in_turns
from skill_oracle.oracle.skills.skill import ParsedSkill
from skill_oracle.oracle.tasks.task import Task
from skill_oracle.sandbox.spec import SeedFile, TrialSpec


class Codex(PackagedAgent):
    """Runs `codex exec`, and loads the skill by mentioning it in the prompt."""

    profile = "codex"
    requirements = "openai-codex-cli-bin==0.169.0"
    references_first = True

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

    def continued(self, launch: TrialSpec, follow_ups: Sequence[str]) -> TrialSpec:
        *start, dashes, _ = launch.argv
        return in_turns(launch, [launch.argv, *([*start, "resume", "--last", dashes, text] for text in follow_ups)])
