"""Puts a plugin's hooks, servers and tests, and the runbooks of its skills and commands, into one trial."""

import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

from skill_oracle.oracle.agents.agent import copies, skill_folder
from skill_oracle.oracle.agents.runbook.hooks import sample_event
from skill_oracle.oracle.agents.runbook.skill_tests import commands_by_test
from skill_oracle.oracle.agents.runbook.snippets import STEPS_FOLDER, Snippet, handler_snippets
from skill_oracle.oracle.skills.skill import ParsedSkill
from skill_oracle.proto import bundle
from skill_oracle.proto.text import decode
from skill_oracle.sandbox.spec import SeedFile, TrialSpec

_ASK, _ASK_PLACE = Path(__file__).with_name("ask_for_tools.sh").read_text(), f"{STEPS_FOLDER}/ask-for-tools.sh"
_DATA_FOLDER = "/tmp/plugin-data"


def answer_place(server: Snippet) -> str:
    """Return the file that is run once the server has answered."""
    return server.place.removesuffix(".sh") + "-answered.sh"


def plugin_spec(
    plugin: ParsedSkill, runbooks: Mapping[str, TrialSpec], workdir: str, driver: str, seconds: int
) -> TrialSpec | None:
    """`runbooks` are the trials that the plugin's documents would have by themselves, by their paths."""
    folder, texts, sources = skill_folder(plugin), {_ASK_PLACE: _ASK}, dict[str, str]()
    # Each step is a file and a role. The driver waits without a limit for the role `entrypoint`.
    steps: list[tuple[str, str]] = []

    def add(role: str, script: str) -> None:
        steps.append((f"{STEPS_FOLDER}/part-{len(steps):05}.sh", role))
        texts[steps[-1][0]] = script + "\n"

    for handler, snippet in handler_snippets(plugin).items():
        texts[snippet.place], sources[snippet.place] = snippet.runnable, handler.path
        if snippet.hook:
            texts[snippet.place.removesuffix(".sh") + ".json"] = sample_event(snippet.hook, workdir)
            steps.append((snippet.place, "hook"))
        else:
            texts[answer_place(snippet)], sources[answer_place(snippet)] = "echo The server answered.\n", handler.path
            add("entrypoint", f"bash {_ASK_PLACE} {snippet.place} {answer_place(snippet)} {seconds}")
    nearby: dict[str, SeedFile] = {}
    for path, runbook in runbooks.items():
        variables = (f"{name}={shlex.quote(value)}" for name, value in runbook.env.items())
        add("entrypoint", " ".join([*variables, shlex.join(runbook.argv)]))
        # If two skills have a file at the same path, the workspace gets the first one's.
        nearby = {file.path: file for file in runbook.files if not file.path.startswith(f"{folder}/")} | nearby
        beside = posixpath.dirname(path)
        own = {
            place: path if name == bundle.MANIFEST else f"{beside}/{name}" for place, name in runbook.sources.items()
        }
        sources = own | sources
    for command in _tests(plugin, folder):
        add("test", command)
    if not steps:
        return None
    texts[f"{STEPS_FOLDER}/steps"] = "".join(f"{place} {role} {seconds} ,\n" for place, role in steps)
    texts[f"{STEPS_FOLDER}/run.sh"] = driver
    # Agents put a plugin's bin/ on the path. One part's failure is not the whole plugin's, so the status is 0.
    texts[f"{STEPS_FOLDER}/plugin.sh"] = f"PATH=$PATH:{folder}/bin bash {STEPS_FOLDER}/run.sh\nexit 0\n"
    env = {
        f"{agent}PLUGIN_{name}": value
        for agent in ("", "CLAUDE_")
        for name, value in (("ROOT", folder), ("DATA", _DATA_FOLDER))
    }
    env_file = SeedFile(f"{_DATA_FOLDER}/session.env", b"")
    return TrialSpec(
        argv=("bash", f"{STEPS_FOLDER}/plugin.sh"),
        files=(
            *(SeedFile(place, text.encode(), owner=0) for place, text in texts.items()),
            *copies(plugin, folder),
            *nearby.values(),
            env_file,
        ),
        env=env | {"CLAUDE_PROJECT_DIR": workdir, "CLAUDE_ENV_FILE": env_file.path},
        skill_folder=folder,
        sources=sources,
    )


def own_tests(plugin: ParsedSkill, folder: str = "") -> dict[str, str]:
    """Return a command for each test that no part of the plugin uses, by its path."""
    return {path: command for path, command in commands_by_test(plugin, folder).items() if path not in plugin.used}


def _tests(plugin: ParsedSkill, folder: str) -> Iterator[str]:
    """Yield the commands of the tests that name a script which the plugin uses, and none that it does not.

    A test of a maintainer's script, such as one that packs a release, names the plugin's scripts too.
    """
    tests, texts = own_tests(plugin, folder), {file.path: file.content for file in plugin.skill.files}
    test_folders = {posixpath.dirname(path) for path in tests}
    used = [path for path in plugin.shared_scripts if path in plugin.used]
    others = [
        path for path in plugin.shared_scripts if path not in used and posixpath.dirname(path) not in test_folders
    ]
    for path, command in tests.items():
        text = decode(texts[path])
        if any(_names(text, script) for script in used) and not any(script in text for script in others):
            yield command


def _names(test: str, script: str) -> bool:
    name = posixpath.basename(script)
    is_imported = name.endswith(".py") and re.search(rf"(?:import|from) [\w., ]*\b{re.escape(name[:-3])}\b", test)
    return bool(is_imported or re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w-])", test))
