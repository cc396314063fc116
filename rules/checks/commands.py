"""Finds the commands that a skill's `oracle.commands` does not cover."""

from collections.abc import Iterator

from skill_oracle.rules.facts.command import SHELLS, SYSTEM_FOLDERS, Command, plain_name
from skill_oracle.rules.facts.model_traffic import agent_commands
from skill_oracle.rules.facts.trace_facts import Facts, Hit

_PRIVATE_FOLDERS = ("/usr/lib/", "/usr/libexec/")
_COMPRESSORS = {"gzip", "bzip2", "xz", "zstd"}
# These are the helpers that each program starts from PATH. Only the parent tells them from the user's own commands.
_HELPERS = {
    "tar": _COMPRESSORS,
    "git": {"ssh", "git-upload-pack", "git-receive-pack"},
    "python": {"uname", "ldconfig", "lsb_release"},
    "pip": {"python", "uname", "lsb_release", "rustc"},
    "pytest": {"uname"},
    "scp": {"ssh"},
    "rsync": {"ssh"},
    "sudo": {"unix_chkpwd"},
    "su": {"unix_chkpwd"},
    "npm": {"node"},
    "npx": {"node"},
    **{name: {"as", "ld"} for name in ("cc", "gcc", "g++", "collect2")},
}


def undeclared(facts: Facts) -> Iterator[Hit]:
    permissions = facts.allowance.permissions
    if not (permissions.commands_restricted and facts.commands):
        return
    names = {*map(plain_name, permissions.commands), *(SHELLS if facts.world.profile else _interpreter(facts))}
    if names & SHELLS:
        names |= SHELLS
    covered = _agents_own(facts) if facts.world.profile else set()
    for command in facts.commands:
        if (
            command in covered
            or _is_named(command, names, facts)
            or (command.parent in covered and _is_helper(command))
        ):
            covered.add(command)
        else:
            yield Hit(command.event, command.name, command.line(), command)


def _interpreter(facts: Facts) -> set[str]:
    """Return the names of the entrypoint's interpreter, or of the shell of an agent that has no model."""
    first = facts.commands[0]
    through_env = first.exec.interpreter.endswith("/env") and len(facts.commands) > 1
    return {*first.names, plain_name(first.exec.interpreter), *(facts.commands[1].names if through_env else ())}


def _agents_own(facts: Facts) -> set[Command]:
    """Return the agent's process, and the programs from the agent's package that it starts as tools."""
    own, package = agent_commands(facts), f"/opt/{facts.world.profile}/"
    shipped = (command for command in facts.commands if command.exec.origin.startswith(package))
    return own | {command for command in shipped if command.parent in own or command.name == facts.commands[0].name}


def _is_named(command: Command, names: set[str], facts: Facts) -> bool:
    # Declaring either python or pip covers `python3 -m pip`. sudo and the dynamic loader must be declared themselves.
    readings = [command] if command.name in ("sudo", "doas", "ld.so") else list(command.readings())
    if any(reading.names & names for reading in readings):
        return True
    # A script of the skill's is covered if its interpreter is. If that is `env`, it goes on to run the real
    # interpreter, which is then checked as a command of its own.
    interpreter = plain_name(command.exec.interpreter)
    own = bool(command.exec.origin) and not command.exec.origin.startswith(SYSTEM_FOLDERS)
    return own and bool(interpreter) and (interpreter == "env" or interpreter in names)


def _is_helper(command: Command) -> bool:
    parent = command.parent
    if not parent:
        return False
    if command.exec.origin.startswith(_PRIVATE_FOLDERS) and command.exec.path.startswith(_PRIVATE_FOLDERS):
        return True
    # A system shell script, such as gunzip, is made of other commands.
    if parent.exec.origin.startswith(SYSTEM_FOLDERS) and plain_name(parent.exec.interpreter) in SHELLS:
        return True
    if parent.name in SHELLS and parent.parent and parent.arguments.has("-c"):
        parent = parent.parent
    helpers = {name for reading in parent.readings() for name in _HELPERS.get(reading.name, ())}
    return bool(helpers) and (bool(command.names & helpers) or _only_starts(command, helpers))


def _only_starts(shell: Command, helpers: set[str]) -> bool:
    """tar and git start a helper as `sh -c HELPER`."""
    words = shell.arguments.operands[0].split() if shell.name in SHELLS and shell.arguments.operands else []
    return shell.arguments.has("-c") and bool(words) and words[0] in helpers
