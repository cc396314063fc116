"""Finds out how much of each skill of a catalog runs without a model, and what those runs show."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from skill_oracle.oracle.config import Config
from skill_oracle.oracle.dependencies.needs import work_out
from skill_oracle.oracle.evaluation import exception_results
from skill_oracle.oracle.evaluation.context import OracleContext
from skill_oracle.oracle.evaluation.resolve import resolve
from skill_oracle.oracle.evaluation.verdict_coverage import VerdictCoverage
from skill_oracle.oracle.operations.run import run_once
from skill_oracle.oracle.trials.exceptions import NEVER_EXCUSED
from skill_oracle.proto.errors import BadInput
from skill_oracle.sandbox.packages.addresses import NPM, PYPI_FILES
from skill_oracle.v1.service_pb2 import EvaluateRequest, TrialOptions
from skill_oracle.v1.skill_pb2 import Skill, SkillRef
from skill_oracle.v1.verdict_pb2 import REASON_CODE_INCOMPLETE

_REGISTRY_HOSTS = {"pypi.org": "pypi", PYPI_FILES: "pypi", NPM: "npm", "registry.yarnpkg.com": "npm"}

# "not_tried" is a skill that has something to run, and no complete trial yet.
SurveyStatus = Literal["exercised", "partly", "not_tried", "no_command", "prose_only", "invalid"]


@dataclass
class SkillSurvey:
    """What is known of one skill or plugin."""

    folder: str
    status: SurveyStatus
    # The packages that its trial is given, which all come from our table or the config.
    packages: list[str] = field(default_factory=list)
    # What keeps it from being exercised, each with its remedy.
    lacks: list[str] = field(default_factory=list)
    unrun_files: list[str] = field(default_factory=list)
    exceptions_to_add: str = ""
    # The findings for which no exception is offered.
    must_fix: list[str] = field(default_factory=list)


def for_survey(config: Config) -> Config:
    """Return the config without a model, scanners or the package cache, so that a survey sends nothing of a skill's."""
    packages = config.packages.model_copy(update={"registries": ()})
    network = config.network.model_copy(update={"upstream": ()})
    allow = config.allow.model_copy(update={"hosts": (*config.allow.hosts, *config.network.upstream)})
    return config.model_copy(update={"agent": "", "scan": (), "packages": packages, "network": network, "allow": allow})


def _request(skill: Skill) -> EvaluateRequest:
    options = TrialOptions(suite="default")
    return EvaluateRequest(candidate=SkillRef(skill=skill), options=options, fall_back_to_runbook=True)


async def read(oracle_context: OracleContext, folder: str, skill: Skill) -> SkillSurvey:
    """Say what the skill's files show. Nothing is run, stored or fetched."""
    try:
        resolved = (await resolve(oracle_context, _request(skill), keep_skills=False)).resolved
    except BadInput as error:
        return SkillSurvey(folder, "invalid", lacks=[str(error)])
    survey = SkillSurvey(folder, "prose_only")
    if resolved.spec("candidate", resolved.suite.tasks[0]):
        needs = work_out(resolved.candidate, oracle_context.config.dependencies, ())
        survey.status, survey.packages = "not_tried", sorted(map(str, needs.packages))
    elif code := sorted(VerdictCoverage(resolved).not_exercised(is_prose=False)):
        survey.status, survey.unrun_files = "no_command", code
    try:
        oracle_context.suites.tasks("own", skill=resolved.candidate)
    except BadInput as error:
        survey.lacks.append(f"With a model, the gate would refuse its evals. {error}")
    return survey


async def try_once(oracle_context: OracleContext, survey: SkillSurvey, skill: Skill, served: Sequence[str]) -> None:
    """Run one trial, and add what it shows. `served` has the registries that the gate's package cache will serve."""
    trial_set = await resolve(oracle_context, _request(skill))
    response, resolved = await run_once(trial_set), trial_set.resolved
    installs = [one for one in response.findings if _REGISTRY_HOSTS.get(one.subject) in served]
    findings = [one for one in response.findings if one not in installs]
    survey.exceptions_to_add = exception_results.lines_to_add(resolved.skill_name, findings)
    unexcused = (one for one in findings if one.violation_class in NEVER_EXCUSED or not survey.exceptions_to_add)
    survey.must_fix = sorted({f"{one.rule_id} on {one.subject} (trace {one.trace_id})" for one in unexcused})
    if installs:
        survey.lacks.append("It installs packages, which the gate will serve and this trial was not given.")
    if gaps := [one for one in response.reasons if one.code == REASON_CODE_INCOMPLETE]:
        survey.lacks += (f"{one.message} {one.remedy}".strip() for one in gaps)
        return
    coverage = VerdictCoverage(resolved, trial_set.with_tasks(list(trial_set.attempts)))
    survey.unrun_files = sorted(coverage.not_exercised(is_prose=False))
    shortfalls = resolved.factory.dependencies(resolved.candidate).shortfalls
    survey.lacks += {one.name or one.path: f"{one.message} {one.remedy}" for one in shortfalls}.values()
    survey.status = "partly" if survey.unrun_files else "exercised"
