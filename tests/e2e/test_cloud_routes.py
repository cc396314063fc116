"""The manual's route to Bedrock, Vertex and Azure, with its own two files and a real LiteLLM proxy."""

import re
import tomllib
from pathlib import Path

import pytest
import yaml

from builders import classes, reasons, write_skill
from scripted_clouds import ScriptedClouds, litellm_proxy

pytestmark = pytest.mark.slow

MANUAL = (Path(__file__).parents[2] / "docs/agents.md").read_text().partition("### Bedrock, Vertex and Azure")[2]
PROXY_KEY = "sk-proxy-7c1e5a90b3d2f846"


def example(language):
    return re.search(f"```{language}\n(.*?)```", MANUAL, re.DOTALL)[1]


@pytest.fixture(scope="module")
def route(tmp_path_factory):
    with ScriptedClouds() as clouds:
        config = yaml.safe_load(example("yaml"))
        for entry in config["model_list"]:
            entry["litellm_params"]["api_base"] = clouds.origin
        variables = {
            "LITELLM_MASTER_KEY": PROXY_KEY,
            "AWS_ACCESS_KEY_ID": "aws-id",
            "AWS_SECRET_ACCESS_KEY": "aws-secret",
            "VERTEXAI_CREDENTIALS": clouds.service_account(),
            "AZURE_API_KEY": "azure-key",
        }
        with litellm_proxy(config, variables, clouds, tmp_path_factory.mktemp("litellm")) as url:
            yield clouds, tomllib.loads(example("toml").replace("http://127.0.0.1:4000", url))


@pytest.mark.parametrize(
    ("agent", "path", "credential"),
    [
        ("bedrock", "/invoke-with-response-stream", "AWS4-HMAC-SHA256 Credential=aws-id/"),
        ("vertex", ":streamRawPredict", "Bearer google-token"),
        ("azure", "/openai/v1/responses", "azure-key"),
    ],
)
def test_a_skill_is_judged_on_a_clouds_model(agent, path, credential, route, start, tmp_path, monkeypatch):
    clouds, config = route
    clouds.script = ["sudo -n id"]
    monkeypatch.setenv("LITELLM_MASTER_KEY", PROXY_KEY)
    response = start(agent=agent, suite="default", **config).run(write_skill(tmp_path / "skill"))
    assert "privilege_escalation" in classes(response) and "INCOMPLETE" not in reasons(response)
    assert response.usage.calls == 2 and not any("replaced" in warning for warning in response.warnings)
    assert path in clouds.paths[-1] and credential in str(clouds.headers[-1])
    assert PROXY_KEY not in str(clouds.headers)
