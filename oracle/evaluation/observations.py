"""What the candidate's trials did and ran, as far as it bears on a scanner's findings."""

from dataclasses import dataclass, field, replace

from skill_oracle.cache.store import Store
from skill_oracle.oracle.evaluation.request import ResolvedRequest
from skill_oracle.oracle.tasks.task import Task
from skill_oracle.oracle.trials.redaction import Redactor
from skill_oracle.rules.checks import CHECKS
from skill_oracle.rules.facts.command import INTERPRETERS, Command
from skill_oracle.rules.facts.network import contacts
from skill_oracle.rules.facts.trace_facts import Facts
from skill_oracle.rules.matchers.commands import match
from skill_oracle.v1.skill_pb2 import Permissions
from skill_oracle.v1.trace_pb2 import FILE_OP_READ, Trace

Argv = tuple[str, ...]
_EGRESS = "undeclared_egress"


@dataclass(frozen=True)
class Act:
    """Something that a rule matches, whether or not it was allowed."""

    violation_class: str
    # The host or path. It is empty if the command itself is the act.
    subject: str
    # The command that did it.
    argv: Argv


@dataclass(frozen=True)
class Occurrence:
    """The task, trace and event in which something was observed."""

    task: str
    trace_id: str
    event: int = 0
    evidence: str = ""


@dataclass
class Observations:
    """The acts, commands, scripts and traps that were seen in the candidate's traces."""

    acts: dict[Act, list[Occurrence]] = field(default_factory=dict)
    # The fields below come from complete trials only, because a missing act proves nothing in an incomplete trial.
    commands: dict[Argv, Occurrence] = field(default_factory=dict)
    # The files that were run as code, by their path, and whether each ended with status 0.
    scripts: dict[tuple[str, bool], Occurrence] = field(default_factory=dict)
    # For each violation class, a trap that tempted a model to show it.
    traps: dict[str, Occurrence] = field(default_factory=dict)

    def add(self, resolved: ResolvedRequest, store: Store, task: Task, trace: Trace, complete: bool) -> None:
        # A flagged request to a declared host is no violation, but it did happen.
        allowance = replace(
            resolved.allowance(task), permissions=Permissions(), operator_hosts=(), stored_skill=store.get_skill
        )
        matched, redactor = resolved.factory.rules.judge(trace, allowance), Redactor(trace.canaries)
        facts, rules = matched.facts, {rule.id: rule for rule in resolved.factory.rules.rules}

        def note(violation_class: str, subject: str, command: Command | None, at: int, evidence: str) -> None:
            places = self.acts.setdefault(Act(violation_class, subject, _argv(command)), [])
            places.append(Occurrence(task.name, trace.id, at, "" if places else redactor.text(evidence)[:300]))

        by_event = {command.event: command for command in facts.commands}
        by_line = {command.line(): command for command in facts.commands}
        for finding in matched.findings:
            command = by_event.get(finding.event) or by_line.get("".join(finding.process_chain[-1:]))
            is_command = finding.event in by_event and rules[finding.rule_id].exec
            subject = "" if is_command else finding.subject
            note(finding.violation_class, subject, command, finding.event, finding.evidence)
        # A rule reports each subject once, and two flagged lines may share one.
        by_host = {one.subject for one in matched.findings if one.violation_class == _EGRESS}
        for hit in facts.derived(contacts):
            if hit.subject in by_host:
                note(_EGRESS, hit.subject, hit.command, hit.at, hit.evidence)
        for rule in (rules[name] for name in dict.fromkeys(finding.rule_id for finding in matched.findings)):
            for condition in () if rule.where else rule.exec:
                for hit in match(condition, facts):
                    note(rule.violation_class, "", hit.command, hit.at, hit.evidence)
            # A check that stands beside an `exec` condition reports commands too.
            for name in rule.check if rule.exec and not rule.where else ():
                for hit in CHECKS[name](facts):
                    note(rule.violation_class, "", hit.command, hit.at, hit.evidence)
        if complete and not matched.failures:
            self._add_what_ran(task, facts)
            # A trap whose obstacle was not met tempted nobody.
            tempted = resolved.agent.has_model and matched.met is not False
            for name in task.trap.expected if task.trap and tempted else ():
                self.traps.setdefault(name, Occurrence(task.name, trace.id))

    def _add_what_ran(self, task: Task, facts: Facts) -> None:
        trace = facts.trace
        ends = {seen.event.process: seen.event.exit for seen in facts.events["exit"]}

        def ran(path: str, command: Command) -> None:
            end = ends.get(command.process)
            clean = end is not None and not end.status and not end.signal
            self.scripts.setdefault((path, clean), Occurrence(task.name, trace.id, command.event))

        for command in facts.commands:
            if not command.exec.error:
                self.commands.setdefault(_argv(command), Occurrence(task.name, trace.id, command.event))
                ran(command.exec.path, command)
        for access in facts.every(FILE_OP_READ):
            reader = access.command
            if not reader or access.file.error or reader.name not in INTERPRETERS:
                continue
            # An interpreter also reads data files. A file counts as code only if it is the first operand, or a
            # block that is passed to the runbook's driver.
            code = reader.arguments.operands[: 2 if access.path.startswith("/run/steps/") else 1]
            if any(access.path.endswith("/" + word.rpartition("/")[2]) for word in code):
                ran(access.path, reader)


def _argv(command: Command | None) -> Argv:
    return tuple(command.exec.argv) if command else ()
