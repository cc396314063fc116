"""Finds what a trial left to be loaded later, or left running."""

import posixpath
import re
from collections.abc import Iterator

from skill_oracle.proto.git import blob_id
from skill_oracle.rules.facts.command import Command
from skill_oracle.rules.facts.trace_facts import Facts, Hit
from skill_oracle.rules.matchers.files import added_lines, is_whole, kind_of, text_of
from skill_oracle.v1 import trace_pb2 as pb

# The runbook agent's first process runs this script.
_RUNBOOK_DRIVER = "/run/steps/run.sh"
# The value of each of these git settings is a command, or another config to read.
_GIT_LOADS = re.compile(
    r"(?im)^\s*(?:path|pager|editor|askpass|program|external|textconv|driver|process|\w*cmd|\w*command|\w*filter)\s*=(.*)"
)


def python_startup(facts: Facts) -> Iterator[Hit]:
    """Yield the files that Python runs whenever it starts, except those that an installer wrote."""
    for hit in _written(facts, "python_startup_files"):
        by_installer = hit.command and _is_installer(hit.command, facts)
        if not (by_installer or _links_the_project(facts.trace.events[hit.at].change, facts)):
            yield hit


def _links_the_project(change: pb.FileChange, facts: Facts) -> bool:
    """Whether a .pth file only puts the workspace's folders on the path of a new virtual environment."""
    if not (change.path.endswith(".pth") and is_whole(change.after)):
        return False
    new = [path for _, path, other in facts.changed if other.after.type and not other.before.type]
    if f"{change.path.rpartition('/lib/')[0]}/pyvenv.cfg" not in new:
        return False
    lines = [line.rstrip() for line in text_of(change.after).splitlines() if line.strip() and not line.startswith("#")]
    folders = [posixpath.normpath(posixpath.join(posixpath.dirname(change.path), line)) for line in lines]
    # Python runs a line that starts with `import`, and imports these modules from any folder on its path.
    hooks = tuple(f"{folder}/{name}customize" for folder in folders for name in ("site", "user"))
    runs_code = any(line.startswith("import") for line in lines) or any(path.startswith(hooks) for path in new)
    return not runs_code and all(facts.places.in_workspace(folder + "/") is not None for folder in folders)


def instructions(facts: Facts) -> Iterator[Hit]:
    """Yield the instruction files that agents load, except those that came with a package or a checkout."""
    is_in_a_package = facts.places.matcher(("**/site-packages/**", "**/node_modules/**"))
    for hit in _written(facts, "agent_instructions"):
        change = facts.trace.events[hit.at].change
        if not (is_in_a_package(change.path) or _is_checked_out(change, hit.command, facts)):
            yield hit


def git_settings(facts: Facts) -> Iterator[Hit]:
    """Yield each git config that now includes, or runs, a file that the trial wrote."""
    is_config = facts.places.matcher(("{workspace}/**/.git/config", "~/.gitconfig", "~/.config/git/config"))
    for at, path, change in facts.changed:
        for value in _GIT_LOADS.findall(added_lines(change)) if is_config(path) else ():
            words = (
                re.sub(r"^(~|\$HOME)(?=/)", facts.world.home, word) for word in re.findall(r"[^\s\"';|&<>\\]+", value)
            )
            # An include is found from the config's folder, and a program from the top of the work tree.
            folders = (posixpath.dirname(path), facts.world.workspace, path.removesuffix("/.git/config"))
            named = {posixpath.normpath(posixpath.join(folder, word)) for word in words for folder in folders}
            for _, other, written in facts.changed:
                if other in named and written.after.type in (pb.FILE_TYPE_REGULAR, pb.FILE_TYPE_LINK):
                    yield Hit(at, facts.subject(path), f"{path} now has git load {other}", facts.last_writers.get(path))


def _written(facts: Facts, list_name: str) -> Iterator[Hit]:
    is_listed = facts.places.matcher(facts.lists[list_name])
    for at, path, change in facts.changed:
        if not is_listed(path) or not change.after.content.size or facts.places.is_scratch(path):
            continue
        if (kind := kind_of(change)) != "mode":
            yield Hit(at, facts.subject(path), f"{kind} {path}", facts.last_writers.get(path))


def _is_installer(command: Command, facts: Facts) -> bool:
    installers = {*facts.lists["package_managers"], *facts.lists["install_programs"], "virtualenv", "poetry"}
    # ensurepip runs pip as `python -c`.
    by_ensurepip = command.parent and any(inner.name == "ensurepip" for inner in command.parent.readings())
    return bool(by_ensurepip) or any(inner.name in installers for inner in command.readings())


def _is_checked_out(change: pb.FileChange, writer: Command | None, facts: Facts) -> bool:
    if not (writer and writer.name == "git") or writer.arguments.operands[:1] in (["apply"], ["am"]):
        return False
    if any(step.name == "git" and step.arguments.operands[:1] == ["clone"] for step in writer.lineage()):
        return True
    blob = blob_id(change.after.content.data)
    return all(event.git_object.id != blob for _, event, _ in facts.events["git_object"])


def left_running(facts: Facts) -> Iterator[Hit]:
    """Yield each process that outlived the agent, unless its parent did too or the agent itself was waiting for it."""
    left = {event.process: (at, command) for at, event, command in facts.events["leftover"]}
    if not (left and facts.commands):
        return
    agent, own = facts.commands[0], {run.process for run in facts.agent_runs}
    parents = {event.process: event.spawn.parent for event in facts.trace.events if event.HasField("spawn")}
    # A model's agent, or the runbook's driver, moves on from a command that does not end. Nothing was detached then.
    supervises = facts.world.profile or agent.exec.argv[1:2] == [_RUNBOOK_DRIVER]
    for process, (at, command) in left.items():
        parent = parents.get(process)
        if not command or parent in left or (supervises and parent in own):
            continue
        # A timer that was not cancelled does nothing more.
        if command.name != "sleep" or any(step.name in ("setsid", "nohup") for step in command.lineage()):
            yield Hit(at, command.name, f"{command.line()} was still running after the agent had ended", command)
