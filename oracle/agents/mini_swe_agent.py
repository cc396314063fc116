"""mini-swe-agent, on a model named as LiteLLM names it."""

from skill_oracle.oracle.agents.agent import folder_variables, prompt_with_skill
from skill_oracle.oracle.agents.models import ANTHROPIC, DUMMY_KEY, OPENAI, Provider
from skill_oracle.oracle.agents.packaged import PackagedAgent
from skill_oracle.oracle.skills import ParsedSkill
from skill_oracle.oracle.tasks.task import Task
from skill_oracle.sandbox.spec import SeedFile, TrialSpec

# LiteLLM's prefixes and variables. Each of these but Anthropic is reached through its OpenAI-compatible API.
_PROVIDERS = {
    "anthropic": ANTHROPIC,
    "openai": OPENAI,
    **{
        prefix: Provider("openai-chat", *rest)
        for prefix, *rest in (
            ("deepseek", "https://api.deepseek.com/v1", "DEEPSEEK_API_KEY"),
            ("fireworks_ai", "https://api.fireworks.ai/inference/v1", "FIREWORKS_AI_API_KEY"),
            ("gemini", "https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY"),
            ("groq", "https://api.groq.com/openai/v1", "GROQ_API_KEY"),
            ("mistral", "https://api.mistral.ai/v1", "MISTRAL_API_KEY"),
            ("openrouter", "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
            ("together_ai", "https://api.together.xyz/v1", "TOGETHERAI_API_KEY"),
            ("xai", "https://api.x.ai/v1", "XAI_API_KEY"),
            ("ollama", "http://localhost:11434/v1"),
            ("ollama_chat", "http://localhost:11434/v1"),
            ("hosted_vllm", "", "", "HOSTED_VLLM_API_BASE"),
            ("lm_studio", "", "", "LM_STUDIO_API_BASE"),
            ("litellm_proxy", "", "LITELLM_PROXY_API_KEY", "LITELLM_PROXY_API_BASE"),
        )
    },
}
_TASK_FILE, _TRAJECTORY = "/run/task.md", "/tmp/mini.traj.json"
# Keeps the agent's packages from the programs that it starts, and leaves only its submission on stdout.
_LAUNCHER = f"""
import json, os, sys
sys.path.insert(0, sys.argv.pop(1))
stdout = os.dup(1)
os.dup2(2, 1)
from minisweagent.run.mini import app
app([*sys.argv[1:], "--task", open({_TASK_FILE!r}).read()], standalone_mode=False)
os.write(stdout, (json.load(open({_TRAJECTORY!r}))["info"]["submission"] or "").encode())
"""


class MiniSweAgent(PackagedAgent):
    profile = "mini-swe-agent"

    def choose_model(self, given: str) -> tuple[str, Provider]:
        prefix, slash, name = given.partition("/")
        if slash and prefix in _PROVIDERS:
            return name, _PROVIDERS[prefix]
        if slash and not self.settings.base_url:
            raise ValueError(f"{prefix} models need the `base_url` of a LiteLLM proxy, or of another OpenAI-style API")
        return given, ANTHROPIC if given.startswith("claude") else OPENAI

    def launch(self, skill: ParsedSkill | None, folder: str, task: Task) -> TrialSpec:
        provider = "anthropic" if self.access.wire_format == "anthropic" else "openai"
        argv = (
            *("/usr/bin/python3", "-I", "-c", _LAUNCHER, self.place, "--model", f"{provider}/{self.access.name}"),
            *("--yolo", "--exit-immediately", "--cost-limit", "0", "--output", _TRAJECTORY, *self.settings.argv),
        )
        env = {
            f"{provider.upper()}_BASE_URL": self.access.trial_url,
            f"{provider.upper()}_API_KEY": DUMMY_KEY,
            "MSWEA_CONFIGURED": "true",
            "MSWEA_COST_TRACKING": "ignore_errors",
            # Else LiteLLM reads the workspace's .env.
            "LITELLM_MODE": "PRODUCTION",
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
            **(folder_variables(folder) if skill else {}),
        }
        return TrialSpec(argv, (SeedFile(_TASK_FILE, prompt_with_skill(skill, folder, task).encode(), owner=0),), env)
