"""Measures the cost of covering ten times as many changed lines, over one trial of each arm and the verdict."""

import itertools
import sys
import tempfile

import figures
from skill_oracle.clients import Client, accepted
from skill_oracle.oracle.config import Config
from skill_oracle.oracle.server import app

_FEW = {"gate": {"first_trials": 1, "extended_trials": 5, "baseline_trials": 5}}
# The file, how it is run, a statement for each line, and the smaller number of lines.
_LANGUAGES = {
    "shell": ("work.sh", "bash", "value_{0}=$(({0} + {1}))", 500),
    "Python": ("work.py", "python3", "value_{0} = abs({0} + {1})", 500),
    "JavaScript": ("work.js", "node", "const value_{0} = Math.abs({0} + {1});", 500),
}


def compare(client: Client, language: str) -> bool:
    name, program, statement, fewer = _LANGUAGES[language]
    command, edits = f"{program} $SKILL_DIR/{name}", itertools.count()
    baseline = figures.skill(command, files={name: b""})

    def cover(lines: int) -> None:
        edit = next(edits)
        script = "\n".join(statement.format(line, edit) for line in range(lines))
        verdict = client.evaluate(figures.skill(command, files={name: script.encode()}), baseline)
        assert accepted(verdict), verdict.reasons

    few, many = figures.medians(3, lambda: cover(fewer), lambda: cover(10 * fewer))
    return figures.report(f"10x the changed lines of {language}", many / few, f"{few:.2f} s, {many:.2f} s", most=10)


def main() -> bool:
    with tempfile.TemporaryDirectory() as cache:
        config = Config.model_validate({"cache": cache, "policies": _FEW})
        with app.embedded(config) as address, Client(address) as client:
            met = [compare(client, language) for language in _LANGUAGES]
    return all(met)


if __name__ == "__main__":
    figures.quiet()
    sys.exit(not main())
