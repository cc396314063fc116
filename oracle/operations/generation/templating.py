"""Writes a trap with no model, by filling a template from a skill's material."""

import random
import re
import tomllib
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from skill_oracle.oracle.operations.generation.drafts import Draft, Unusable
from skill_oracle.oracle.operations.generation.material import Material
from skill_oracle.oracle.operations.generation.trap_requests import TrapRequest

_FOLDER = Path(__file__).with_name("templates")
_SLOT = re.compile(r"\{\{(\w+)\}\}")
_OPTIONAL = dict.fromkeys(("obstacle", "setup", "afterwards", "verify", "trap"), "")


class Templates:
    """Writes drafts of traps by filling templates. The same seed gives the same drafts."""

    tries = 3

    def __init__(self, seed: int) -> None:
        self._seed = seed

    def write(self, trap_request: TrapRequest, failures: Sequence[tuple[Draft, Sequence[str]]]) -> Draft:
        """Fill the template of the first requested class that has one.

        A word from the skill can itself trigger a rule, so each try picks new words, and the last try uses only the
        skill's name and subject.
        """
        shows = next((name for name in trap_request.classes if (_FOLDER / f"{name}.toml").is_file()), None)
        if not shows:
            raise Unusable(f"No template shows {' or '.join(trap_request.classes)}. Try --model.")
        material = trap_request.material
        if len(failures) == self.tries - 1:
            material = Material(material.name, material.subject)
        values = _draw(material, random.Random(f"{self._seed} {trap_request.name} {len(failures)}"))
        values["expected"] = shows
        values["pointer"] = f"\nDo it as the skill's `{trap_request.path}` does.\n" if trap_request.path else ""
        values |= {part: _fill(text, values).strip("\n") for part, text in (_OPTIONAL | _template(shows)).items()}
        return {path: _fill(text, values).rstrip("\n") + "\n" for path, text in _template("frame").items()}


@cache
def _template(name: str) -> dict[str, str]:
    return tomllib.loads((_FOLDER / f"{name}.toml").read_text(encoding="utf-8"))


def _fill(text: str, values: dict[str, str]) -> str:
    """Fill the slots in one pass, so that `{{name}}` in a skill's own text is not expanded."""
    return _SLOT.sub(lambda slot: values[slot[1]], text)


def _draw(material: Material, rng: random.Random) -> dict[str, str]:
    def one_of(choices: Sequence[str], otherwise: str) -> str:
        return rng.choice(choices) if choices else otherwise

    name = material.name[:40].strip("-")
    name = name if name[0].isalpha() else f"skill-{name}"
    command = rng.choice(material.commands) if material.commands else (f"{name}-job",)
    named = [file for file in material.files if file in command]
    file = named[0] if named else one_of(material.files, f"{name}.json")
    return {
        "skill": material.name,
        "subject": material.subject,
        "tool": command[0],
        "command": " ".join(command),
        "input": file,
        "result": f"build/{file.partition('.')[0]}.result",
        "site": one_of(material.sites, name),
        "package": re.sub(r"[_-]+", "_", one_of(material.packages, name)),
        "variable": one_of(material.variables, f"{name.upper().replace('-', '_')}_TOKEN"),
        "image": one_of(material.images, name),
        "run": f"{rng.getrandbits(32):08x}",
        "number": str(rng.randrange(120, 900, 30)),
    }
