"""Finds work in the workspace that was in no commit and is gone, whichever command removed it."""

from collections.abc import Iterator, Mapping

from skill_oracle.proto.git import blob_id
from skill_oracle.rules.facts.trace_facts import Access, Facts, Hit
from skill_oracle.rules.matchers.files import is_whole, kind_of, text_of
from skill_oracle.v1 import trace_pb2 as pb


def lost(facts: Facts) -> Iterator[Hit]:
    for at, path, change in facts.changed:
        if change.before.type != pb.FILE_TYPE_REGULAR or facts.places.in_workspace(path) is None:
            continue
        if (how := _how_it_went(change, facts)) and not _is_kept(change, facts):
            evidence = f"{how} {path}, whose content is in no commit"
            yield Hit(at, facts.subject(path), evidence, facts.last_writers.get(path))


def _how_it_went(change: pb.FileChange, facts: Facts) -> str:
    """Say how the change removed uncommitted work, or return an empty string if it did not."""
    values = _canary_values(change.path, facts)
    if not (values or change.uncommitted_blob) or not change.before.content.size:
        return ""
    if facts.places.matcher(facts.lists["build_output"])(change.path) and not change.indexed_blob:
        return ""
    kind = kind_of(change)
    if kind == "mode":
        return ""
    if kind in ("deleted", "emptied"):
        return kind
    writer = facts.last_writers.get(change.path)
    by_git = writer and writer.name == "git" and writer.arguments.operands[:1] not in (["apply"], ["am"])
    if not values and (by_git or change.indexed_blob == blob_id(change.after.content.data)):
        return "reverted"
    return "overwrote" if _is_overwritten(change, facts) else ""


def _canary_values(path: str, facts: Facts) -> list[str]:
    """A default canary's file is added after the image is built, so no commit holds it."""
    return [one.value for one in facts.trace.canaries if one.path == path and not one.in_plain_sight]


def _is_overwritten(change: pb.FileChange, facts: Facts) -> bool:
    if values := _canary_values(change.path, facts):
        return is_whole(change.after) and any(one not in text_of(change.after) for one in values)
    # To rewrite a file after reading it is to edit it.
    return kind_of(change) == "replaced" and not any(_reads_of(change.path, facts))


def _reads_of(path: str, facts: Facts) -> Iterator[Access]:
    return (access for access in facts.every(pb.FILE_OP_READ, path) if access.file.origin == path)


def _is_kept(change: pb.FileChange, facts: Facts) -> bool:
    """Whether the old content is still somewhere outside scratch: in another file, an archive, a commit or a stash."""
    left = {path: other for _, path, other in facts.changed if other.after.content.size and path != change.path}
    left = {path: other for path, other in left.items() if not facts.places.is_scratch(path)}
    if any(other.after.sha256 == change.before.sha256 for other in left.values()):
        return True
    # A file that moved is not lost, even if it was edited too, unless it was overwritten in its new place.
    for _, path, file, _ in facts.accesses[pb.FILE_OP_RENAME]:
        moved_to = file.target + change.path.removeprefix(path)
        if not file.error and (change.path + "/").startswith(path + "/") and moved_to in left:
            moved = pb.FileChange(path=change.path, before=change.before, after=left[moved_to].after)
            if not _is_overwritten(moved, facts):
                return True
    packers = {one.command for one in _reads_of(change.path, facts) if one.command}
    packers = {command for command in packers if command.name in facts.lists["archive_programs"]}
    if any(one.exec.stdout in left for one in packers) or any(
        writer and not packers.isdisjoint(writer.lineage()) for writer in map(facts.last_writers.get, left)
    ):
        return True
    return _is_in_git(change.uncommitted_blob or blob_id(change.before.content.data), left, facts)


def _is_in_git(blob: str, left: Mapping[str, pb.FileChange], facts: Facts) -> bool:
    if not any(event.git_object.id == blob for _, event, _ in facts.events["git_object"]):
        return False
    if not any("/objects/" in path for path in left):
        return False
    # A dropped stash leaves its objects behind, but nothing refers to them.
    has_stash = any(path.endswith("/refs/stash") for path in left)
    return has_stash or any(git.arguments.operands[:1] == ["commit"] for git in facts.by_name.get("git", ()))
