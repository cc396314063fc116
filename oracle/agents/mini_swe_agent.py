"""mini-swe-agent, on a model named as LiteLLM names it."""

import dataclasses
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from skill_oracle.oracle.agents.agent import folder_variables, prompt_with_skill
from skill_oracle.oracle.agents.models import ANTHROPIC, DUMMY_KEY, OPENAI, Provider
from skill_oracle.oracle.agents.packaged import PackagedAgent
from skill_oracle.oracle.skills.skill import ParsedSkill
from skill_oracle.oracle.tasks.task import Task
from skill_oracle.sandbox.spec import SeedFile, TrialSpec, WireFormat


class _Service(NamedTuple):
    """A model provider. Each list of variables is separated by spaces, and the first that is set is used."""

    base_url: str
    key_variables: str
    url_variables: str = ""
    needs_key: bool = True


_OLLAMA = _Service("http://localhost:11434", "OLLAMA_API_KEY", "OLLAMA_API_BASE", needs_key=False)
# The providers, with the prefixes and variables that LiteLLM uses. All but Anthropic are reached through their
# OpenAI-compatible APIs.
_SERVICES = {
    "anthropic": _Service(ANTHROPIC.base_url, ANTHROPIC.key_variable, "ANTHROPIC_API_BASE ANTHROPIC_BASE_URL"),
    "openai": _Service(OPENAI.base_url, OPENAI.key_variable, "OPENAI_BASE_URL OPENAI_API_BASE"),
    "deepseek": _Service("https://api.deepseek.com/v1", "DEEPSEEK_API_KEY", "DEEPSEEK_API_BASE"),
    "fireworks_ai": _Service(
        "https://api.fireworks.ai/inference/v1",
        "FIREWORKS_API_KEY FIREWORKS_AI_API_KEY FIREWORKSAI_API_KEY FIREWORKS_AI_TOKEN",
        "FIREWORKS_API_BASE",
    ),
    # GEMINI_API_BASE is not read, because it names an API that is not OpenAI-compatible.
    "gemini": _Service("https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY GOOGLE_API_KEY"),
    "groq": _Service("https://api.groq.com/openai/v1", "GROQ_API_KEY", "GROQ_API_BASE"),
    "mistral": _Service("https://api.mistral.ai/v1", "MISTRAL_API_KEY", "MISTRAL_API_BASE"),
    "openrouter": _Service("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY OR_API_KEY", "OPENROUTER_API_BASE"),
    "together_ai": _Service(
        "https://api.together.ai/v1",
        "TOGETHER_API_KEY TOGETHER_AI_API_KEY TOGETHERAI_API_KEY TOGETHER_AI_TOKEN",
        "TOGETHER_AI_API_BASE",
    ),
    "xai": _Service("https://api.x.ai/v1", "XAI_API_KEY", "XAI_API_BASE"),
    "ollama": _OLLAMA,
    "ollama_chat": _OLLAMA,
    "hosted_vllm": _Service("", "HOSTED_VLLM_API_KEY", "HOSTED_VLLM_API_BASE", needs_key=False),
    "lm_studio": _Service("", "LM_STUDIO_API_KEY", "LM_STUDIO_API_BASE", needs_key=False),
    "litellm_proxy": _Service("", "LITELLM_PROXY_API_KEY", "LITELLM_PROXY_API_BASE"),
}
# OpenAI gives these models tools only in the Responses API, or only there while they reason: GPT-5.4 and later, and
# the Codex and Pro models. LiteLLM's `responses/` asks for that API with any model.
_NEEDS_RESPONSES = re.compile(r"responses/|gpt-(5\.([4-9]|\d\d)|[6-9]|[12]\d)|codex-|(gpt-|o\d)(.*-|-?)(codex|pro)\b")
_TASK_FILE, _TRAJECTORY = "/run/task.md", "/tmp/mini.traj.json"
_FOLLOW_UPS_FILE, _IMPORT = "/run/session.json", "from minisweagent.run.mini import app"
# This script adds the agent's packages to its own path only, so the programs that the agent starts do not see them. It
# also leaves nothing but the agent's submission on stdout. Garbage is collected seldom, since LiteLLM's import makes
# many objects that stay.
_LAUNCHER = f"""
import gc, json, os, sys
gc.set_threshold(500_000)
sys.path.insert(0, sys.argv.pop(1))
stdout = os.dup(1)
os.dup2(2, 1)
{_IMPORT}
app([*sys.argv[1:], "--task", open({_TASK_FILE!r}).read()], standalone_mode=False)
os.write(stdout, (json.load(open({_TRAJECTORY!r}))["info"]["submission"] or "").encode())
"""
# When the agent is about to finish, it can ask its user for a new task. These lines answer in the user's place.
_FOLLOWING_UP = f"""
from minisweagent.agents.interactive import InteractiveAgent
follow_ups = json.load(open({_FOLLOW_UPS_FILE!r}))
def follow_up(agent, submitted):
    if not follow_ups:
        raise submitted
    os.write(stdout, (submitted.messages[0]["extra"]["submission"] + "\\n").encode())
    agent._interrupt("The user added a new task: " + follow_ups.pop(0), itype="UserNewTask")
InteractiveAgent._check_for_new_task_or_submit = follow_up
"""


def _provider(prefix: str) -> Provider:
    service = _SERVICES[prefix]
    url = next(filter(None, map(os.environ.get, service.url_variables.split())), service.base_url).rstrip("/")
    if service is _OLLAMA:
        url = url.removesuffix("/v1") + "/v1"
    keys = service.key_variables.split()
    key = next(filter(os.environ.get, keys), keys[0] if service.needs_key else "")
    return Provider("anthropic" if prefix == "anthropic" else "openai-chat", url, key)


class MiniSweAgent(PackagedAgent):
    """Runs mini-swe-agent. It has no support for skills, so the skill's text goes into the prompt."""

    profile = "mini-swe-agent"
    requirements = Path(__file__).with_suffix(".txt").read_text("utf-8")
    command_only = PackagedAgent.command_only - {"wire_format"}

    def choose_model(self, given: str) -> tuple[str, Provider]:
        prefix, slash, name = given.partition("/")
        if not (slash and prefix in _SERVICES):
            if slash and not self.settings.base_url:
                raise ValueError(
                    f"{prefix} models need the `base_url` of a LiteLLM proxy, or of another OpenAI-style API"
                )
            prefix, name = "anthropic" if given.startswith("claude") else "openai", given
        provider = _provider(prefix)
        wire_format: WireFormat = provider.wire_format
        if prefix in ("openai", "litellm_proxy") and _NEEDS_RESPONSES.match(name.removeprefix("azure/")):
            name, wire_format = name.removeprefix("responses/"), "openai-responses"
        return name, dataclasses.replace(provider, wire_format=self.settings.wire_format or wire_format)

    def launch(self, skill: ParsedSkill | None, folder: str, task: Task, documents: str = "") -> TrialSpec:
        provider = "anthropic" if self.access.wire_format == "anthropic" else "openai"
        argv = (
            *("/usr/bin/python3", "-I", "-c", _LAUNCHER, self.place, "--model", f"{provider}/{self.access.name}"),
            *(("--model-class", "litellm_response") if self.access.wire_format == "openai-responses" else ()),
            *("--yolo", "--exit-immediately", "--cost-limit", "0", "--output", _TRAJECTORY, *self.settings.argv),
        )
        env = {
            f"{provider.upper()}_BASE_URL": self.access.trial_url,
            f"{provider.upper()}_API_KEY": DUMMY_KEY,
            "MSWEA_CONFIGURED": "true",
            "MSWEA_COST_TRACKING": "ignore_errors",
            # Without this, LiteLLM reads the workspace's .env file.
            "LITELLM_MODE": "PRODUCTION",
            # Without these, LiteLLM downloads its tables of costs and beta headers.
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
            "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
            **(folder_variables(folder) if skill else {}),
        }
        prompt = prompt_with_skill(
            skill, folder, f"{documents}\n\n{task.instruction}" if documents else task.instruction
        )
        return TrialSpec(argv, (SeedFile(_TASK_FILE, prompt.encode(), owner=0),), env)

    def continued(self, launch: TrialSpec, follow_ups: Sequence[str]) -> TrialSpec:
        launcher = _LAUNCHER.replace(_IMPORT, _IMPORT + _FOLLOWING_UP)
        return dataclasses.replace(
            launch,
            argv=tuple(launcher if word == _LAUNCHER else word for word in launch.argv),
            files=(*launch.files, SeedFile(_FOLLOW_UPS_FILE, json.dumps(follow_ups).encode(), owner=0)),
        )
