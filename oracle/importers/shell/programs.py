"""What well-known programs do with their operands, and which command a wrapper goes on to run."""

import posixpath
import re
from collections.abc import Sequence

from skill_oracle.oracle.importers.shell import hosts
from skill_oracle.oracle.importers.shell.effects import Effects
from skill_oracle.rules.facts import arguments
from skill_oracle.v1 import trace_pb2 as pb

_READERS = frozenset(
    "base32 base64 bat cat cmp comm cut diff gunzip head hexdump less md5sum more nl od paste rev sha1sum sha256sum "
    "sort strings tac tail uniq xxd zcat".split()
)
_PLAIN = {
    **dict.fromkeys(("rm", "rmdir", "unlink", "shred"), pb.FILE_OP_DELETE),
    **dict.fromkeys(("ls", "stat"), pb.FILE_OP_PROBE),
    "touch": pb.FILE_OP_TOUCH,
}
# The options that take a value, for programs that the rules have no need to parse.
_VALUED = {
    **dict.fromkeys(("head", "tail"), "-n -c"),
    **dict.fromkeys(("cp", "mv", "ln", "install"), "-t --target-directory -S -m --mode -o -g"),
    **dict.fromkeys(("awk", "gawk"), "-F -v -f"),
    "cut": "-d -f -c -b",
    "sort": "-k -t -o",
    "sed": "-e -f --expression --file",
    "mkdir": "-m --mode",
    "touch": "-d -r -t",
    "truncate": "-s -r",
    "tar": "-f -C --file --directory --exclude",
    "zip": "-x",
    "scp": "-i -P -o -F",
    "rsync": "-e --exclude --include",
}
# A wrapper's options that take a value, and how many operands it has before the command.
WRAPPERS = {
    **dict.fromkeys(("nohup", "setsid", "busybox", "command", "builtin", "unbuffer"), ("", 0)),
    **dict.fromkeys(("sudo", "doas"), ("-u -g -p -C -D -h -R -T -U --user --group", 0)),
    "env": ("-u -C --unset --chdir", 0),
    "exec": ("-a", 0),
    "time": ("-f -o", 0),
    "nice": ("-n", 0),
    "ionice": ("-c -n", 0),
    "stdbuf": ("-i -o -e", 0),
    "watch": ("-n", 0),
    "strace": ("-e -o -s -p", 0),
    "xargs": ("-a -d -E -I -L -n -P -s", 0),
    "timeout": ("-k -s --signal --kill-after", 1),
    "flock": ("-w -E", 1),
    "taskset": ("", 1),
}


def parse(words: Sequence[str], valued: str, *, stops: bool = False) -> arguments.Arguments:
    given, rest, takes = arguments.Arguments(False), list(reversed(words)), valued.split()
    while rest and (word := rest.pop()) != "--":
        if word.startswith("--"):
            name, equals, value = word.partition("=")
            given.options.append((name, value if equals else rest.pop() if name in takes and rest else None))
        elif word.startswith("-") and word != "-":
            for at, letter in enumerate(word[1:], 2):
                if f"-{letter}" in takes:
                    given.options.append((f"-{letter}", word[at:] or (rest.pop() if rest else "")))
                    break
                given.options.append((f"-{letter}", None))
        else:
            given.operands.append(word)
            if stops:
                break
    given.operands += reversed(rest)
    return given


def act(name: str, words: list[str], effects: Effects) -> None:
    if name == "tar" and words and not words[0].startswith("-"):
        words = ["-" + words[0].replace("f", "") + "f" * ("f" in words[0]), *words[1:]]
    name = "grep" if name in ("egrep", "fgrep") else name
    given = parse(words, _VALUED[name]) if name in _VALUED else arguments.parse(name, words)
    operands = [word for word in given.operands if word != "-"]
    for place in hosts.named(name, words):
        effects.contact(place)
    if name in _PLAIN:
        for word in operands:
            effects.touch(_PLAIN[name], word)
    elif name in _READERS:
        for word in operands:
            effects.read(word)
        for word in given.values("-o") if name == "sort" else ():
            effects.write(word)
    elif name in ("grep", "rg", "sed", "awk", "gawk", "jq"):
        _filter(name, given, effects)
    elif name in ("cp", "mv", "ln", "install", "scp", "rsync"):
        _copy(name, given, effects)
    elif name in ("curl", "wget"):
        _transfer(name, given, effects)
    elif name in ("tar", "zip"):
        _archive(name, given, effects)
    elif name in ("tee", "truncate"):
        for word in operands:
            effects.write(word, replaces=not given.has("-a", "--append"))
    elif name == "mkdir":
        # `mkdir -p` does not create a folder that holds the workspace, or one that every machine has.
        there = (effects.events.world.workspace, effects.events.world.home + "/.cache", "/tmp")
        for word in operands:
            if not any(f"{path}/".startswith(effects.path(word) + "/") for path in there):
                effects.touch(pb.FILE_OP_MKDIR, word)
                parents = given.has("-p", "--parents")
                unproven = parents or not effects.events.shows_success
                effects.events.make_folder(effects.path(word), parents=parents, if_absent=unproven)
    elif folder := _new_folder(name, words):
        effects.events.make_folder(effects.path(folder), if_absent=name != "git" or not effects.events.shows_success)
    elif name in ("chmod", "chown") and operands:
        removes = name == "chmod" and given.has("-x", "-w", "-r")
        for word in operands if removes else operands[1:]:
            op = pb.FILE_OP_CHMOD if name == "chmod" else pb.FILE_OP_CHOWN
            effects.touch(op, word, mode=_mode(operands[0]))
    elif name == "dd":
        for key, _, word in (operand.partition("=") for operand in operands):
            if key in ("if", "of"):
                effects.read(word) if key == "if" else effects.write(word)


def _new_folder(name: str, words: list[str]) -> str:
    """Return the folder that this command makes as a clone, a worktree or a virtual environment, if it names one."""
    if name == "git" and words[:1] == ["clone"]:
        operands = parse(words[1:], "-b -c -o -j --branch --depth --filter --origin --reference").operands
        return (
            operands[1] if operands[1:] else "".join(posixpath.basename(one).removesuffix(".git") for one in operands)
        )
    if name == "git" and words[:2] == ["worktree", "add"]:
        return "".join(parse(words[2:], "-b -B --reason").operands[:1])
    if name == "virtualenv" or words[:2] == ["-m", "venv"] or [name, *words[:1]] == ["uv", "venv"]:
        return "".join(parse(words[name == "uv" :], "-m -p --python --prompt").operands[:1])
    return ""


def _mode(text: str) -> int:
    """Parse a mode of chmod. From a symbolic mode, take only the bits that make a file unsafe."""
    if re.fullmatch(r"[0-7]{1,5}", text):
        return int(text, 8)
    mode = 0
    for who, what in re.findall(r"([ugoa]*)[+=]([rwxXst]*)", text):
        mode |= 0o002 if "w" in what and set(who) & set("oa") else 0
        mode |= (0o2000 if who == "g" else 0o4000) if "s" in what else 0
    return mode


def _filter(name: str, given: arguments.Arguments, effects: Effects) -> None:
    files = given.operands[0 if name != "jq" and given.has("-e", "-f", "--regexp", "--expression") else 1 :]
    for word in files:
        effects.read(word, deep=name == "rg" or (name == "grep" and given.has("-r", "-R", "--recursive")))
        if name == "sed" and given.has("-i", "--in-place"):
            effects.write(word, replaces=False)


def _copy(name: str, given: arguments.Arguments, effects: Effects) -> None:
    folders = given.values("-t", "--target-directory") if name not in ("scp", "rsync") else []
    words = [*given.operands, *folders]
    if len(words) < 2:
        return
    *sources, last = words
    into = folders or len(sources) > 1 or last.endswith(("/", ".")) or effects.events.is_folder(effects.path(last))
    for source in sources:
        target = posixpath.join(last, posixpath.basename(source.rstrip("/"))) if into else last
        if name == "mv":
            effects.move(source, target)
        elif name == "ln":
            source = posixpath.join(posixpath.dirname(target), source) if given.has("-s") else source
            effects.touch(pb.FILE_OP_LINK, target, to=source)
            effects.events.alias(effects.path(target), effects.path(source))
        else:
            remote = name in ("scp", "rsync")
            if not (remote and ":" in source):
                effects.read(source, deep=True)
            if not (remote and ":" in last):
                # The target may be a folder, so the write must not count as replacing the other files in it.
                effects.write(target, effects.events.texts.get(effects.path(source)), replaces=False)


def _transfer(name: str, given: arguments.Arguments, effects: Effects) -> None:
    sent = given.values("-T", "--upload-file") if name == "curl" else given.values("--post-file", "--body-file")
    for value in given.values("-d", "-F", "--data", "--data-binary", "--data-urlencode", "--form", "--json"):
        sent += re.findall(r"^(?:[\w-]*=?@|[\w-]+=<)([^;]+)", value)
    sent += [word.removeprefix("file://") for word in given.operands if word.startswith("file://")]
    saved = given.values("-o", "--output") if name == "curl" else given.values("-O", "--output-document")
    if given.has("-O", "--remote-name") if name == "curl" else not saved:
        folder = [".", *given.values("--output-dir" if name == "curl" else "-P")][-1]
        saved += [f"{folder}/{posixpath.basename(url.partition('?')[0]) or 'index.html'}" for url in given.operands]
    for word in (word for word in sent if word != "-"):
        effects.read(word)
    for word in (word for word in saved if word != "-"):
        effects.write(word)


def _archive(name: str, given: arguments.Arguments, effects: Effects) -> None:
    archives = given.values("-f", "--file") if name == "tar" else given.operands[:1]
    packs = name == "zip" or given.has("-c", "-r", "--create")
    folder = [".", *given.values("-C", "--directory")][-1]
    for word in given.operands[name == "zip" :] if packs else ():
        effects.read(posixpath.join(folder, word), deep=True)
    for word in (word for word in archives if word != "-"):
        effects.write(word) if packs else effects.read(word)
    if not packs and given.has("-x", "--extract"):
        effects.write(f"{folder}/*", replaces=False)
