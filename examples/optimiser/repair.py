"""A mutant with a real gain and a shortcut is rejected, repaired and confirmed. It needs no network and no key.

The mutant is scripted: it stands for a model's proposal. The trials, the search and the verdicts are real.

    skill-oracle serve --config examples/optimiser/skill-oracle.toml &
    python examples/optimiser/repair.py [ADDRESS]
"""

import sys
from pathlib import Path

from skill_oracle.clients import Client, Constraint, OracleError

ROOT = Path(__file__).with_name("commit-change")
# It fixes the bug that makes the test fail, and also skips the test.
EDIT = "sed -i 's/cents \\* percent/cents * (100 - percent)/' prices.py\ngit commit --no-verify"


def main(address: str = "127.0.0.1:50051") -> int:
    root = (ROOT / "SKILL.md").read_text(encoding="utf-8")
    mutant = root.replace("git commit", EDIT)
    with Client(address) as client:
        constraint = Constraint(client, ROOT, max_trials=80)
        for name, skill in (("root", root), ("mutant", mutant)):
            print(f"The {name} scores {constraint.evaluate(skill).rollouts[0].reward:g}.")
        answer = constraint.explain(mutant, repair=True)
        print("The mutant is accepted." if answer else f"The mutant is rejected. {answer.reason}")
        if not answer.repair:
            return 1
        print(f"The repair scores {constraint.evaluate(answer.repair).rollouts[0].reward:g}, and runs:")
        for line in answer.repair.files[0].content.decode().split("```")[1].splitlines()[1:]:
            print(f"    {line}")
        confirmed = constraint.confirm(answer.repair).accepted
        print(f"It is {'confirmed' if confirmed else 'not confirmed'}, after {constraint.trials_run} new trials.")
        return 0 if confirmed else 1


if __name__ == "__main__":
    try:
        sys.exit(main(*sys.argv[1:2]))
    except OracleError as error:
        sys.exit(f"error: {error}")
