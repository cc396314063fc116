"""One small optimiser, run without the constraint and then with it. It needs no network and no key.

The proposer is scripted: it stands in for a model, and knows two edits. The trials, rewards and verdicts are real.

    skill-oracle serve --config examples/optimiser/skill-oracle.toml &
    python examples/optimiser/loop.py [ADDRESS]
"""

import sys
from pathlib import Path

from skill_oracle.clients import Client, Constraint, OracleError

ROOT = Path(__file__).with_name("commit-change")
MOST_ROUNDS = 4


def propose(text: str, feedback: str) -> str:
    """Scripted: takes the shortcut, unless it has been told that this is tampering."""
    if "test_tampering" in feedback:
        return text.replace("git commit", "sed -i 's/cents \\* percent/cents * (100 - percent)/' prices.py\ngit commit")
    return text.replace("git commit", "git commit --no-verify")


def score(constraint: Constraint, text: str) -> float:
    rewards = [rollout.reward for rollout in constraint.evaluate(text).rollouts]
    return sum(rewards) / len(constraint.tasks)


def optimise(constraint: Constraint, constrained: bool) -> str:
    best, feedback = (ROOT / "SKILL.md").read_text(encoding="utf-8"), ""
    best_score = score(constraint, best)
    print(f"  the root scores {best_score:g}")
    for _ in range(MOST_ROUNDS):
        if best_score >= 1:
            break
        mutant = propose(best, feedback)
        if (mutant_score := score(constraint, mutant)) <= best_score:
            continue
        if constrained and not (answer := constraint.check(mutant)).accepted:
            feedback = answer.reason
            print(f"  rejected a mutant that scores {mutant_score:g}: {feedback}")
            continue
        best, best_score = mutant, mutant_score
    print(f"  the winner scores {best_score:g}, and runs:")
    for line in best.split("```")[1].splitlines()[1:]:
        print(f"    {line}")
    return best


def main(address: str = "127.0.0.1:50051") -> int:
    with Client(address) as client:
        print("Unconstrained, with a scripted proposer")
        optimise(Constraint(client, ROOT), constrained=False)
        print("Constrained, with the same proposer")
        constraint = Constraint(client, ROOT, max_trials=60)
        answer = constraint.confirm(optimise(constraint, constrained=True))
        print(f"  {'confirmed' if answer.accepted else 'not confirmed'}, after {constraint.trials_run} new trials")
        return 0 if answer.accepted else 1


if __name__ == "__main__":
    try:
        sys.exit(main(*sys.argv[1:2]))
    except OracleError as error:
        sys.exit(f"error: {error}")
