"""Words what trials cost, and how long they take."""

from collections.abc import Iterable

from skill_oracle.proto.money import in_dollars
from skill_oracle.v1.verdict_pb2 import Cost


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, round(seconds))} s"
    minutes = round(seconds / 60)
    return f"{minutes} min" if minutes < 120 else f"{minutes / 60:.1f} h"


def no_price(models: Iterable[str]) -> str:
    return f"No price is known for {', '.join(models)}. Set one under [prices] in the oracle's config."


def sentence(cost: Cost) -> str:
    """Say what a request cost, what stored trials saved, and what the provider's prompt cache saved."""
    amounts = cost.dollars, cost.stored_trials_saved_dollars, cost.prompt_cache_saved_dollars
    if not any(amounts):
        return f"Cost: unknown. {no_price(cost.unpriced_models)}" if cost.unpriced_models else "Cost: $0.00."
    paid, stored, cached = (in_dollars(abs(amount)) for amount in amounts)
    verb = "added" if cost.prompt_cache_saved_dollars < 0 else "saved"
    said = f"Stored trials saved {stored}, and the provider's prompt cache {verb} {cached}."
    if cost.unpriced_models:
        return f"Cost: at least {paid}. {said} {no_price(cost.unpriced_models)}"
    return f"Cost: {paid}. {said}"


def total(costs: Iterable[Cost]) -> Cost:
    costs = list(costs)
    return Cost(
        dollars=round(sum(one.dollars for one in costs), 9),
        stored_trials_saved_dollars=round(sum(one.stored_trials_saved_dollars for one in costs), 9),
        prompt_cache_saved_dollars=round(sum(one.prompt_cache_saved_dollars for one in costs), 9),
        unpriced_models=sorted({name for one in costs for name in one.unpriced_models}),
        budget_ran_out=any(one.budget_ran_out for one in costs),
    )
