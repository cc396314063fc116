"""Matches a `sequence`, whose steps must match in the order given."""

from collections.abc import Callable, Iterator, Sequence

from skill_oracle.rules.facts.trace_facts import Facts, Hit
from skill_oracle.rules.schema.rule_file import RuleStep


def match(
    steps: Sequence[RuleStep], facts: Facts, match_step: Callable[[RuleStep, Facts], Iterator[Hit]]
) -> Iterator[Hit]:
    """Yield the last step's hits that come after a hit of each earlier step, in order."""
    since, earlier_evidence = -1, ""
    for step in steps[:-1]:
        if not (later := [hit for hit in match_step(step, facts) if hit.at > since]):
            return
        first = min(later, key=lambda hit: hit.at)
        since, earlier_evidence = first.at, f"{earlier_evidence}{first.evidence}, then "
    yield from (
        hit._replace(evidence=earlier_evidence + hit.evidence) for hit in match_step(steps[-1], facts) if hit.at > since
    )
