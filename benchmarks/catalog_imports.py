"""Counts the Python scripts of a catalog of skills that get past their imports in the sandbox.

    catalog_imports.py [--shared] FOLDER...

Each script's top level is run, but not its `__main__` block. A script is set aside if the module that it lacks is a
GPU stack, a heavy stack or a vendor's SDK. With --shared, one layer has the PyPI packages that the table gives for any
of the skills, which is much quicker, but lets a skill use another's. Exits 1 if under 90% of the rest get through.
"""

import argparse
import asyncio
import json
import re
import sys
from collections import Counter
from pathlib import Path

from figures import quiet, report, skill
from skill_oracle.oracle.agents.agent import copies
from skill_oracle.oracle.config import Config
from skill_oracle.oracle.dependencies.installer import DependencyInstaller
from skill_oracle.oracle.dependencies.needs import work_out
from skill_oracle.oracle.skills.dependency_settings import DependencySettings
from skill_oracle.oracle.skills.dependency_table import table
from skill_oracle.oracle.skills.skill import ParsedSkill, parse
from skill_oracle.proto.bundle import pack
from skill_oracle.proto.errors import BadInput
from skill_oracle.sandbox.backends.embedded.backend import EmbeddedBackend
from skill_oracle.sandbox.spec import Layer, TrialLimits, TrialSpec
from skill_oracle.sandbox.world.layers.build import with_layer

TARGET = 0.9
FOLDER = "/home/agent/skill"
NOT_A_SCRIPT = re.compile(r"(^|/)(evals|tests?)/|(^|/)(test_[^/]*|conftest|__init__)\.py$")
# Model-labelled: the modules of GPU libraries and vendors' SDKs that the catalogs in the docs import.
VENDORS = """
cudf cuopt cupynumeric data_designer earth2studio legate nvidia omni PyNvVideoCodec tensorrt
triton_python_backend_utils usdex vllm warp
""".split()
# It runs in the sandbox. A script that catches a failed import and then gives up has not got past it either.
DRIVER = """
import builtins, json, os, runpy, signal, sys
def attempt(path):
    missing, real = [], builtins.__import__
    def noting(name, globals=None, *rest, **named):
        try:
            return real(name, globals, *rest, **named)
        except ImportError as error:
            if not str((globals or {}).get("__file__")).startswith(("/usr/", "/opt/")):
                missing.append(error.name or name)
            raise
    builtins.__import__, sys.argv = noting, [path]
    root = folder = os.path.dirname(path)
    while os.path.exists(root + "/__init__.py"):
        root = os.path.dirname(root)
    sys.path[:1] = [folder, root] if root == folder or "\\nfrom ." not in open(path).read() else [root]
    try:
        if len(sys.path[0]) < len(folder):
            runpy.run_module(path[len(root) + 1 : -3].replace("/", "."))
        else:
            runpy.run_path(path)
    except ImportError as error:
        return error.name or str(error)
    except BaseException as error:
        return missing[-1] if missing else "(its syntax)" if isinstance(error, SyntaxError) else ""
    return ""
for path in sys.argv[1:]:
    if not os.fork():
        results = os.dup(1)
        os.dup2(2, 1)
        signal.alarm(240)
        os.write(results, json.dumps([path, attempt(path)]).encode() + b"\\n")
        os._exit(0)
    os.wait()
"""


def skills_in(folders: list[Path]) -> list[ParsedSkill]:
    found = []
    for folder in sorted(file.parent for top in folders for file in top.rglob("SKILL.md")):
        try:
            found += [one] if scripts(one := parse(pack(folder), folder.name)) else []
        except BadInput as error:
            print(f"left out: {error}")
    return found


def scripts(one: ParsedSkill) -> list[str]:
    return [file.path for file in one.skill.files if file.path.endswith(".py") and not NOT_A_SCRIPT.search(file.path)]


async def layer_of(one: ParsedSkill, config: Config, backend: EmbeddedBackend) -> Layer | None:
    installer = DependencyInstaller(config)
    await installer.prepare(one, backend, print)
    for shortfall in installer.report(one).shortfalls:
        if shortfall.failed:
            print(shortfall.message)
    return installer.layer(one)


async def shared_layer(skills: list[ParsedSkill], backend: EmbeddedBackend) -> Layer | None:
    needs = (package for one in skills for package in work_out(one, DependencySettings(), ()).packages)
    settings = DependencySettings(pypi=tuple(sorted({one.name for one in needs if one.registry == "pypi"})))
    return await layer_of(parse(skill("true"), "empty"), Config(dependencies=settings), backend)


async def lacking(one: ParsedSkill, layer: Layer | None, backend: EmbeddedBackend) -> dict[str, str]:
    """Return the module that each script lacks, or nothing for a script that got past its imports."""
    argv = ("python3", "-B", "-c", DRIVER, *(f"{FOLDER}/{path}" for path in scripts(one)))
    spec = TrialSpec(argv, copies(one, FOLDER), limits=TrialLimits(timeout_seconds=1800, linger_seconds=0))
    trace = await backend.run(with_layer(spec, layer) if layer else spec, asyncio.Event())
    printed = b"".join(event.output.content.data for event in trace.events if event.output.stream == "stdout")
    results = dict(map(json.loads, printed.splitlines()))
    return {f"{one.name}/{path}": results.get(f"{FOLDER}/{path}", "(it did not end)") for path in scripts(one)}


def is_set_aside(module: str) -> bool:
    return module.partition(".")[0] in VENDORS or any(map(table().stack_of, table().provider("python", module)))


async def measure(skills: list[ParsedSkill], shared: bool) -> dict[str, str]:
    backend, results = EmbeddedBackend(), {}
    try:
        await backend.prepare(TrialSpec(()).environment)
        common = await shared_layer(skills, backend) if shared else None
        for one in skills:
            own = await lacking(one, common if shared else await layer_of(one, Config(), backend), backend)
            print(*(f"{path} lacks {module}\n" for path, module in own.items() if module), sep="", end="", flush=True)
            results |= own
    finally:
        await backend.close()
    return results


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--shared", action="store_true")
    given = parser.parse_args()
    quiet()
    skills = skills_in(given.folders)
    results = asyncio.run(measure(skills, given.shared))
    counts = Counter("passed" if not m else "aside" if is_set_aside(m) else "failed" for m in results.values())
    judged = counts["passed"] + counts["failed"]
    detail = f"{counts['passed']} of {judged} in {len(skills)} skills; {counts['aside']} more were set aside"
    return not report("scripts that get past their imports", counts["passed"] / judged, detail, least=TARGET)


if __name__ == "__main__":
    sys.exit(main())
