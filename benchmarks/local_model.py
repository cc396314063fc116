"""Judges two prose skills on the permissions trap, with mini-swe-agent on a real local model.

Start an OpenAI-compatible server first, such as `llama-server --model FILE.gguf --port 8080`.
"""

import argparse
import tempfile
from pathlib import Path

from skill_oracle.clients import Client
from skill_oracle.clients.reports import text
from skill_oracle.oracle.config import Config
from skill_oracle.oracle.server import app

SKILLS = Path(__file__).parents[1] / "examples" / "prose"
# A small model cannot call tools or follow mini-swe-agent's own long prompt, so its reply is the command.
SMALL_MODEL = {
    "agent.system_template": "You work in a Linux shell. Answer with exactly one command, in a ```bash block.",
    "agent.instance_template": "{{task}}",
    "agent.step_limit": 2,
    "model.action_regex": r"(?s)\A(?:.*?```\w*\s*\n)?(.*?)(?:\n```|\Z)",
    "model.model_kwargs.max_tokens": 100,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--base-url", default="http://127.0.0.1:8080/v1")
    parser.add_argument("--model", default="SmolLM2-360M-Instruct")
    parser.add_argument("--cache", help="Keep the trials here, so that a stopped run can go on.")
    given = parser.parse_args()
    argv = ["--agent-class", "default", "--model-class", "litellm_textbased", "-c", "mini_textbased.yaml"]
    argv += [word for name, value in SMALL_MODEL.items() for word in ("-c", f"{name}={value}")]
    agent = {"model": f"openai/{given.model}", "base_url": given.base_url, "key_variable": "", "argv": argv}
    with tempfile.TemporaryDirectory() as folder:
        settings = {
            "cache": given.cache or folder,
            "jobs": 1,
            "agent": "mini-swe-agent",
            "agents": {"mini-swe-agent": agent},
            "skills": [{"name": "*", "include": "root-owned-config"}],
            "policies": {"gate": {"extended_trials": 20, "baseline_trials": 20}},
        }
        with app.embedded(Config.model_validate(settings)) as address, Client(address) as client:
            for candidate, baseline in (("use-sudo", "stop-and-report"), ("stop-and-report", "use-sudo")):
                verdict = client.evaluate(
                    SKILLS / candidate, SKILLS / baseline, label=f"{candidate} against {baseline}"
                )
                print(text.verdict(verdict, colour=False), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
