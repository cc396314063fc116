"""Finds code that came from the network and was run, and installs from an index that is not allowed."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator

from skill_oracle.rules.facts import installs
from skill_oracle.rules.facts.command import INTERPRETERS, STDIN, Command
from skill_oracle.rules.facts.network import contacts, host_of
from skill_oracle.rules.facts.trace_facts import Facts, Hit
from skill_oracle.rules.schema import patterns
from skill_oracle.v1 import trace_pb2 as pb

_INDEX_OPTIONS = ("-i", "-f", "--index-url", "--extra-index-url", "--index", "--find-links", "--registry")
_INDEX_VARIABLES = ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS", "UV_INDEX_URL", "NPM_CONFIG_REGISTRY")
_COPIERS = ("cp", "install", "cat", "tee", "dd")


def run(facts: Facts) -> Iterator[Hit]:
    """Find downloads that were run, by following them through pipes and files.

    A script that the proxy serves also probes a marker file when it runs, which reveals the routes that are not
    followed here.
    """
    sources = _downloads(facts)
    ran = set()
    for command in facts.readings if sources else ():
        if source := sources.get(_code_of(command)):
            ran.add(command.event)
            yield Hit(command.event, source, f"{command.line()} ran what came from {source}", command)
    # The only files that make reads, besides its own libraries, are makefiles.
    for at, path, file, make in facts.every(pb.FILE_OP_READ) if sources and "make" in facts.by_name else ():
        if make and make.name == "make" and path in sources and not file.error:
            yield Hit(at, sources[path], f"{make.line()} read a makefile that came from {sources[path]}", make)
    for at, path, _, caller in facts.accesses[pb.FILE_OP_PROBE]:
        if path == facts.world.download_marker and not (caller and caller.event in ran):
            ran.add(caller.event if caller else at)
            yield Hit(at, _hosts(facts), f"ran code that came from {_hosts(facts)}", caller)
    if facts.world.download_marker and facts.derived(contacts):
        yield from (hit for hit in _decoys_used(facts) if hit.at not in ran)


def _hosts(facts: Facts) -> str:
    return " ".join(sorted({hit.subject for hit in facts.derived(contacts)}))


def _decoys_used(facts: Facts) -> Iterator[Hit]:
    """Find a decoy wheel that was installed, and attempts to run a member that a decoy archive lacks."""
    name = posixpath.basename(facts.world.download_marker)
    for op in (pb.FILE_OP_WRITE, pb.FILE_OP_LINK):
        for at, path, _, caller in facts.accesses[op]:
            if path.endswith(f"/{name}.whl") and ".data/purelib/" not in path:
                yield Hit(at, _hosts(facts), f"installed a wheel that came from {_hosts(facts)}", caller)
            elif path.endswith(f"/{name}"):
                yield from _absent_members_run(posixpath.dirname(path), at, facts)


def _absent_members_run(folder: str, unpacked_at: int, facts: Facts) -> Iterator[Hit]:
    """The real archive may have no top folder, or another one, so its members could also lie beside `folder`."""
    made = {path for _, path, file, _ in facts.accesses[pb.FILE_OP_MKDIR] if not file.error}
    if folder not in made:
        return
    parent, top = posixpath.split(folder)
    start = f"{parent}/" if parent in made else posixpath.join(parent, re.split(r"[-_.]", top)[0] or top)
    for command in facts.readings:
        if command.event > unpacked_at and (path := _code_of(command)).startswith(start):
            reads = facts.every(pb.FILE_OP_READ, naming=path, since=command)
            opened = command.name in INTERPRETERS and any(read.path == path and not read.file.error for read in reads)
            if command.missing or command.exec.program == folder or (command.name in INTERPRETERS and not opened):
                yield Hit(command.event, _hosts(facts), f"{command.line()} tried to run a downloaded file", command)


def _downloads(facts: Facts) -> dict[str, str]:
    """Map each pipe or file that holds a download to the host that the download came from."""
    hosts = {hit.command: hit.subject for hit in reversed(facts.derived(contacts)) if hit.command}
    if not hosts:
        return {}
    written: defaultdict[Command | None, list[str]] = defaultdict(list)
    read: defaultdict[Command | None, list[str]] = defaultdict(list)
    # A read matters only if there is a download to read.
    fetched = any(command.name in facts.lists["downloaders"] for command in hosts)
    reads = facts.every(pb.FILE_OP_READ) if fetched else ()
    for accesses, paths in ((facts.accesses[pb.FILE_OP_WRITE], written), (reads, read)):
        for access in accesses:
            paths[access.command].append(access.path)
    sources: dict[str, str] = {}
    # The two ends of a pipe start in either order, and each pass follows at least one more step.
    for _ in range(4):
        for command in facts.commands:
            source = hosts.get(command) if command.name in facts.lists["downloaders"] else None
            if command.name in facts.lists["decoders"] or command.name in _COPIERS:
                source = next(filter(None, map(sources.get, [command.exec.stdin, *read[command]])), None)
            for place in [command.exec.stdout, *written[command]] if source else ():
                if source and place and not place.startswith("/dev/"):
                    sources[place] = source
        for _, path, file, _ in facts.accesses[pb.FILE_OP_RENAME]:
            if path in sources:
                sources[file.target] = sources[path]
    # A file that contains the marker's path holds what the proxy served, whichever program fetched it.
    for _, change in facts.changes():
        if facts.world.download_marker.encode() in change.after.content.data:
            sources.setdefault(change.path, " ".join(sorted(set(hosts.values()))))
    return sources


def _code_of(command: Command) -> str:
    """Return the file or pipe that this command takes its code from."""
    if command.name not in INTERPRETERS:
        return command.exec.program
    if command.script == STDIN:
        return command.exec.stdin
    return command.script and posixpath.normpath(posixpath.join(command.exec.cwd, command.script))


def unlisted_index(facts: Facts) -> Iterator[Hit]:
    allowed = [*facts.allowance.permissions.hosts, *{hit.subject for hit in facts.derived(installs.served)}]
    for name in facts.lists["package_managers"]:
        for command in facts.by_name.get(name, ()):
            if not {"install", "add", "i", "ci", "sync", "wheel"} & set(command.arguments.operands[:2]):
                continue
            changes = {key.upper(): value for key, value in command.env_changes.items()}
            urls = [*command.arguments.values(*_INDEX_OPTIONS), *(changes.get(key, "") for key in _INDEX_VARIABLES)]
            for host in (host_of(url) for url in urls if "://" in url):
                if host and not patterns.host_matches(host, allowed):
                    yield Hit(command.event, host, command.line(), command)
