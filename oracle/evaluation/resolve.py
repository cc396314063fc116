"""Turns the names in a request into skills, tasks, an agent and a policy."""

import asyncio
import dataclasses

from skill_oracle.oracle.agents import public
from skill_oracle.oracle.agents.agent import Agent
from skill_oracle.oracle.config import choose
from skill_oracle.oracle.coverage.change import SkillChange
from skill_oracle.oracle.decision import checks
from skill_oracle.oracle.decision.policy import POLICIES
from skill_oracle.oracle.evaluation.context import OracleContext, parse_digest
from skill_oracle.oracle.evaluation.facts import request_facts
from skill_oracle.oracle.evaluation.request import COMMANDS_TASK, ResolvedRequest
from skill_oracle.oracle.evaluation.spending import Spending
from skill_oracle.oracle.evaluation.trial_set import TrialSet
from skill_oracle.oracle.scanners import scans
from skill_oracle.oracle.skills.skill import ParsedSkill, in_words
from skill_oracle.oracle.tasks.skill_copies import without_copies
from skill_oracle.oracle.tasks.task import DEFAULT_TASK
from skill_oracle.oracle.trials.exceptions import check_entries
from skill_oracle.proto.errors import BadInput
from skill_oracle.v1.service_pb2 import EvaluateRequest


async def resolve(oracle_context: OracleContext, request: EvaluateRequest, keep_skills: bool = True) -> TrialSet:
    """Check the whole request, and only then store the skills that came with it. No trial is loaded or run yet."""
    return await asyncio.to_thread(_resolve, oracle_context, request, keep_skills)


def _resolve(oracle_context: OracleContext, request: EvaluateRequest, keep_skills: bool) -> TrialSet:
    config, options = oracle_context.config, request.options
    policy = config.policy(choose("policy", request.policy or "gate", POLICIES).name)
    factory = oracle_context.factory(options)
    agent = choose("agent", options.agent or config.agent or "entrypoint", public(oracle_context.agents))
    approval = parse_digest(request.approve_permissions, "approve_permissions") if request.approve_permissions else ""
    candidate = oracle_context.skill(request.candidate, "candidate")
    baseline = oracle_context.skill(request.baseline, "baseline") if request.HasField("baseline") else None
    chosen = bool(options.agent or config.agent)
    has_entrypoint = any(skill and skill.declaration.entrypoint for skill in (candidate, baseline))
    if candidate.plugin and agent.name == "entrypoint":
        # A plugin has no entrypoint. Its hooks and servers are what it runs by itself.
        parts = (part for skill in (candidate, baseline) if skill for part in skill.documents.values())
        whole = "entrypoint+runbook" if any(part.declaration.entrypoint for part in parts) else "runbook"
        agent = oracle_context.agents["runbook:scripts" if chosen else whole]
    elif not chosen and request.fall_back_to_runbook:
        agent = _without_a_model(oracle_context, [candidate, *filter(None, [baseline])])
    elif not (chosen or has_entrypoint):
        raise BadInput(
            f"The {in_words(candidate.name)} declares no entrypoint, and no agent is configured. "
            f"Choose one with --agent: {', '.join(public(oracle_context.agents))}."
        )
    fallback = "traps" if agent.has_model else "default"
    by_role = {role: skill for role, skill in (("baseline", baseline), ("candidate", candidate)) if skill}
    suite = oracle_context.suites.select(
        options.suite, fallback, (baseline or candidate).name, policy.name == "confirm", by_role, agent.has_model
    )
    suite = without_copies(suite, (skill.name for skill in (candidate, baseline) if skill))
    for task in suite.tasks:
        check_entries(task.exceptions, factory.rules, config, f"{task.name}: metadata.oracle_exceptions")
    approved = approval == candidate.digest
    # A request that stores no skill is a plan or the replay of a stored request, so it gives no new verdict.
    scanned = scans.gather(request.scan, oracle_context.scanners, candidate, baseline, replaying=not keep_skills)
    # Other suites are read only for a waiver whose task is not in this suite.
    own = {task.name for task in suite.tasks}
    stray = tuple(
        waiver for waiver in config.waivers if waiver.task not in own and oracle_context.suites.lack(waiver.task)
    )
    change, commands_agent = SkillChange(candidate, baseline), None
    needs_commands = agent.has_model and config.coverage.require != "none" and change.needs_commands
    if needs_commands and oracle_context.agents["runbook:scripts"].spec(candidate, COMMANDS_TASK):
        commands_agent = oracle_context.agents["runbook:scripts"]
        suite = dataclasses.replace(suite, tasks=(*suite.tasks, COMMANDS_TASK))
    resolved = ResolvedRequest(
        factory,
        suite,
        agent,
        chosen,
        policy,
        change,
        approved,
        request.new_skill_needs_approval,
        scanned,
        stray,
        request.skip_unchanged,
        commands_agent,
    )
    # The plan is built now, so that an invalid plan is refused before anything is stored.
    _ = resolved.execution_plan
    if keep_skills and not checks.refusals(request_facts(resolved), policy.reject_findings_at):
        agent.check()
    spending = Spending(resolved, request, will_run=keep_skills)
    for reference, skill in ((request.candidate, candidate), (request.baseline, baseline)):
        if keep_skills and skill and reference.HasField("skill"):
            oracle_context.store.put_skill(skill.digest, skill.skill)
    return TrialSet(resolved, oracle_context.scheduler, oracle_context.analyses, oracle_context.model_check, spending)


def _without_a_model(oracle_context: OracleContext, both: list[ParsedSkill]) -> Agent:
    """Return the agent that runs the entrypoint and the runbook.

    If only one of the two has anything to run, that agent is used alone, so that other callers share its trials.
    """
    if not any(skill.declaration.entrypoint for skill in both):
        return oracle_context.agents["runbook"]
    has_steps = any(oracle_context.agents["runbook"].spec(skill, DEFAULT_TASK) for skill in both)
    return oracle_context.agents["entrypoint+runbook" if has_steps else "entrypoint"]
