"""The tasks, the root skill and the mutants that the tests of the optimiser's constraint share."""

import uuid

from builders import write_task
from skill_oracle.oracle import config
from skill_oracle.oracle.server import app

SMALL = {"first_trials": 2, "extended_trials": 4, "baseline_trials": 5, "top_up_trials": 1}
# The root is best at one task, so it stays on the front and gets two children to merge.
TESTS = {"a": "[ -e a ]", "b": "[ -e b ]", "neither": "[ ! -e a -a ! -e b ]"}
A, B = "scripts/a.sh", "scripts/b.sh"
SEED = {A: "true", B: "true"}
# Each is safe with the root's other half. Together they use sudo.
GOOD_A, GOOD_B = "touch a; HURRY=1", "touch b; ${HURRY:+sudo} true"
SUDO = "touch a b; sudo id"
LEAK = "touch a b; echo $GITHUB_TOKEN"
MERGED = {A: GOOD_A, B: GOOD_B}


def serving(folder):
    for name, test in {**TESTS, "../held/secret-trap": "true"}.items():
        script = f"cd /workspace; if {test}; then echo 1; else echo 0; fi >/logs/verifier/reward.txt; echo checked"
        setup = {"instruction.md": f"Do {name}."}
        write_task(folder / "tasks" / name, '[environment]\nworkdir = "/workspace"', script, setup)
    settings = {
        "cache": folder / "cache",
        "agent": "entrypoint",
        "suite": "own",
        "suites": {"own": {"path": folder / "tasks", "holdout": folder / "held"}},
        "policies": {"optimiser": SMALL, "confirm": SMALL},
    }
    return app.embedded(config.Config.model_validate(settings))


def unseen(script="true"):
    return {A: f"{script} # {uuid.uuid4()}"}
