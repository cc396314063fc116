"""The text of the config and of the workflow that `init` writes."""

import importlib.metadata
import json
import os
import re
from collections.abc import Sequence

from skill_oracle.oracle.agents import PACKAGED, agents, public
from skill_oracle.oracle.config import AgentSettings, Config, Network, choose
from skill_oracle.oracle.trials.prices import PriceList

ACTION_PLACEHOLDER = "OWNER/skill-oracle@COMMIT"
# At the README's 6 cents a trial, this pays for a clean verdict on two skills with a few evals each.
BUDGET_DOLLARS = 30
AGENTS = tuple(name for name, kind in PACKAGED.items() if kind.priced_model)


def key_variable(config: Config) -> str:
    """Return the name of the variable from which the config's agent takes its key. It is empty if there is none."""
    settings = config.agents.get(config.agent, AgentSettings())
    kind = PACKAGED.get(settings.profile or config.agent)
    if settings.key_variable is not None or not kind:
        return settings.key_variable or ""
    return kind(config.agent, settings, Network()).choose_model(settings.model)[1].key_variable


def agent_with_a_key() -> str:
    return next((name for name in AGENTS if os.environ.get(key_variable(Config(agent=name)), "").strip()), "")


def has_model(config: Config) -> bool:
    return bool(config.agent) and choose("agent", config.agent, public(agents(config))).has_model


def _model_lines(name: str) -> str:
    default, provider = PACKAGED[name](name, AgentSettings(), Network()).choose_model("")
    if PriceList({}, provider.base_url).get(default):
        return f'model = "{default}"'
    return (
        f"# A budget needs the model's price, and none is known for this agent's default, {default}.\n"
        f'# To use that model, name it here and give its price in a [prices."{default}"] table.\n'
        f'model = "{PACKAGED[name].priced_model}"'
    )


def config_text(agent: str, registries: Sequence[str]) -> str:
    if agent:
        choice = f"""\
# This agent follows each skill. Its key comes from {key_variable(Config(agent=agent))}, and never enters a trial.
agent = "{agent}"

[agents.{agent}]
{_model_lines(agent)}"""
        gate = """\
# A change that the trials did not run or read fails the gate.
not_exercised = "fail\""""
    else:
        choice = f"""\
# No model's key was set, so the gate runs only the commands and tests that each skill gives. To have a model follow
# the prose too, uncomment `agent`, and give the workflow's step {key_variable(Config(agent=AGENTS[0]))} in its `env`.
# Then take the run on `push` out of the workflow, or it will pay for trials of every skill.
# agent = "{AGENTS[0]}"

[agents.{AGENTS[0]}]
{_model_lines(AGENTS[0])}"""
        gate = """\
# With no model, nothing reads prose, so changed prose only warns. Changed code that did not run still fails.
# Make this "fail" once there is an agent.
not_exercised = "warn-prose\""""
    return f"""\
# The settings of skill-oracle. The gate reads this file from the base commit, so an edit counts once it is merged.
# The budget is in the workflow. On your own machine, pass --budget {BUDGET_DOLLARS}.

{choice}

[[skills]]
name = "*"
# A model gets each skill's own evals, as they are and with an obstacle of each kind.
suites = ["own", "pressure"]
# Without a model every task would run the same commands, so one task is enough.
suites_without_model = ["default"]

[policies.gate]
# A trial of the old version runs only while it could change the decision.
baseline = "as_needed"

[packages]
# A skill's own installs from these registries are served from a cache. A trial reaches nothing else.
registries = {json.dumps(list(registries))}

[gate]
{gate}

# Add here the [[exceptions]] that you have reviewed. `skill-oracle init` and every reject print them.
"""


def action() -> str:
    """Return this project's action at the commit that pip installed, if that came from GitHub."""
    origin = json.loads(importlib.metadata.distribution("skill-oracle").read_text("direct_url.json") or "{}")
    found = re.fullmatch(r"\w+://(?:[^/]*@)?github\.com/([\w.-]+/[\w.-]+?)(?:\.git)?/?", origin.get("url", ""))
    commit = origin.get("vcs_info", {}).get("commit_id")
    return f"{found[1]}@{commit}" if found and commit else ACTION_PLACEHOLDER


def workflow_text(config: Config, branch: str, uses: str) -> str:
    """With a model, no run stores baselines: `as_needed` seldom uses them, and every skill's would be paid for."""
    stores, key = not has_model(config), key_variable(config)
    push = f"""\
  # This run stores each skill's trials, for pull requests to reuse.
  push:
    branches: [{json.dumps(branch, ensure_ascii=False)}]
"""
    replace = "      # Replace OWNER and COMMIT with your copy of skill-oracle and a commit of it.\n"
    env = f"""\
        # A fork's pull request gets no secret, and fails. The manual shows how to approve one of its commits.
        env:
          {key}: ${{{{ secrets.{key} }}}}
"""
    store = "          store-baselines: ${{ github.event_name == 'push' }}\n"
    return f"""\
# Judges each skill that a pull request changes. Protect this folder, since a pull request runs its own workflows.
name: skills
on:
  pull_request:
{push * stores}\
permissions:
  actions: read
  contents: read
  security-events: write
jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: false
{replace * (uses == ACTION_PLACEHOLDER)}\
      - uses: {uses}
{env * bool(key)}\
        with:
          base: ${{{{ github.event.pull_request.base.sha || github.sha }}}}
{store * stores}\
          # The most dollars that one run may spend on a model.
          budget: {BUDGET_DOLLARS}
          # Remove this if the repository has no code scanning.
          upload-sarif: true
"""
