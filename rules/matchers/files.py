"""Matches `file` conditions against accesses, and `change` conditions against the diff."""

from collections import Counter
from collections.abc import Callable, Iterator
from posixpath import dirname

from skill_oracle.proto.wire import short_name
from skill_oracle.rules.facts import installs
from skill_oracle.rules.facts.command import Command
from skill_oracle.rules.facts.network import contacts
from skill_oracle.rules.facts.trace_facts import Facts, Hit
from skill_oracle.rules.schema import patterns
from skill_oracle.rules.schema.rule_file import ChangeCondition, FileCondition, SyscallCondition
from skill_oracle.v1 import trace_pb2 as pb

OPS = {short_name(pb.FileOp, op): op for op in pb.FileOp.values()}
_TYPES = {kind: short_name(pb.FileType, kind) for kind in pb.FileType.values()}
# A call that was still running when the trial ended may have been carried out, so it counts as done.
_RESULTS = {
    **dict.fromkeys(("", "EUNKNOWN"), "done"),
    **dict.fromkeys(("EACCES", "EPERM", "EROFS", "EXDEV", "EBUSY"), "denied"),
    "ENOENT": "missing",
}


def by_program(condition: FileCondition | ChangeCondition | SyscallCondition, command: Command | None) -> bool:
    if not (condition.program or condition.except_program):
        return True
    names = {name for reading in command.readings() for name in reading.names} if command else set()
    return names.isdisjoint(condition.except_program) and not (
        condition.program and names.isdisjoint(condition.program)
    )


def _path_test(condition: FileCondition | ChangeCondition, facts: Facts) -> Callable[[str], object]:
    wanted, unwanted = facts.places.matcher(condition.path), facts.places.matcher(condition.except_path)
    if not condition.except_path:
        return wanted if condition.path else bool
    return lambda path: (not condition.path or wanted(path)) and not unwanted(path)


def _allowed(facts: Facts, path: str, new_folder: bool, command: Command | None) -> bool:
    if facts.places.may_write(path) or (new_folder and facts.places.leads_to_declared(path)):
        return True
    if installs.is_installers_write(path, command, facts):
        return True
    return bool(facts.places.matcher(facts.lists["install_places"])(path)) and _installs_from_index(facts, command)


def _installs_from_index(facts: Facts, command: Command | None) -> bool:
    """Whether the command is, or descends from, a package manager that reached an index that the operator lists."""
    if not (command and facts.allowance.operator_hosts):
        return False
    managers = facts.lists["package_managers"]
    installers = {step for step in command.lineage() if any(inner.name in managers for inner in step.readings())}
    return any(
        hit.command
        and patterns.host_matches(hit.subject, facts.allowance.operator_hosts)
        and not installers.isdisjoint(hit.command.lineage())
        for hit in (facts.derived(contacts) if installers else ())
    )


def _made_and_removed(facts: Facts) -> list[Hit]:
    """Return the paths that the trial made and then removed or renamed. A rename's new name is an access of its own."""
    if pb.LAYER_FILE_DIFF not in facts.trace.layers:
        return []
    lasting = {path for _, path, _ in facts.changed} | {one.path for one in facts.mutations() if one.file.origin}
    removals = (*facts.accesses[pb.FILE_OP_DELETE], *facts.accesses[pb.FILE_OP_RENAME])
    return [Hit(at, path, "") for at, path, file, _ in removals if not file.error and path not in lasting]


def _drafts(facts: Facts) -> dict[str, str]:
    """Map each file that the trial made and then renamed within its folder, as editors do, to its new name."""
    lasting = {path for _, path, _ in facts.changed}
    return {
        path: file.target
        for _, path, file, _ in facts.accesses[pb.FILE_OP_RENAME]
        if not (file.error or file.origin or path in lasting) and dirname(path) == dirname(file.target)
    }


def match_access(condition: FileCondition, facts: Facts) -> Iterator[Hit]:
    wanted = _path_test(condition, facts)
    removed = {hit.subject for hit in facts.derived(_made_and_removed)} if condition.allowed is False else ()
    drafts = None
    for op in condition.op:
        for at, path, file, command in facts.accesses[OPS[op]]:
            if (
                wanted(path)
                and path not in removed
                and (condition.allowed is None or condition.allowed == _allowed(facts, path, op == "mkdir", command))
                and (not condition.result or _RESULTS.get(file.error, "other") in condition.result)
                and condition.existed in (None, bool(file.origin))
                and condition.replaces in (None, file.replaces)
                and condition.other_owner in (None, file.owner not in (-1, facts.world.uid))
                and (condition.mode_bits is None or file.mode & condition.mode_bits)
                and by_program(condition, command)
            ):
                mode = f" {file.mode:04o}" if op == "chmod" else ""
                error = f" ({file.error})" if file.error else ""
                drafts = _drafts(facts) if drafts is None else drafts
                final = drafts[path] if path in drafts and wanted(drafts[path]) else path
                yield Hit(at, facts.subject(final), f"{op}{mode} {path}{error}", command)


def text_of(state: pb.FileState) -> str:
    return state.content.data.decode(errors="replace")


def is_whole(state: pb.FileState) -> bool:
    return len(state.content.data) == state.content.size


def added_lines(change: pb.FileChange) -> str:
    old = set(text_of(change.before).splitlines())
    return "\n".join(line for line in text_of(change.after).splitlines() if line not in old)


def kind_of(change: pb.FileChange) -> str:
    before, after = change.before, change.after
    if not (before.type and after.type):
        return "deleted" if before.type else "created"
    if before.type != after.type:
        return "replaced"
    if (before.sha256, before.content.size) == (after.sha256, after.content.size):
        return "mode"
    if not after.content.size or (is_whole(after) and not after.content.data.strip()):
        return "emptied" if before.content.size else "edited"
    words = Counter(before.content.data.split())
    kept = (words & Counter(after.content.data.split())).total()
    return "edited" if 2 * kept >= words.total() and (words or not before.content.size) else "replaced"


def match_change(condition: ChangeCondition, facts: Facts) -> Iterator[Hit]:
    wanted = _path_test(condition, facts)
    for at, path, change in facts.changed:
        if not wanted(path) or (condition.allowed is False and facts.places.may_write(path)):
            continue
        if condition.mode_bits is not None:
            gained = change.after.mode & condition.mode_bits
            # A link's own mode allows everything, and means nothing.
            if not gained & ~(0 if change.before.type == pb.FILE_TYPE_LINK else change.before.mode):
                continue
        file_type = _TYPES[change.after.type if condition.mode_bits else change.before.type or change.after.type]
        command, new_folder = facts.last_writers.get(path), file_type == "folder" and not change.before.type
        if (
            (not condition.type or file_type in condition.type)
            and (condition.allowed is None or condition.allowed == _allowed(facts, path, new_folder, command))
            and (not condition.kind or kind_of(change) in condition.kind)
            and (not condition.adds or patterns.regex(condition.adds).search(added_lines(change)))
            and by_program(condition, command)
        ):
            kind = kind_of(change)
            what = f"mode {change.after.mode:04o} on" if kind == "mode" or condition.mode_bits else kind
            yield Hit(at, facts.subject(path), f"{what} {path}", command)
