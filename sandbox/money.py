"""What a model call costs, and how much one trial may spend."""

from dataclasses import dataclass, field

from skill_oracle.v1.trace_pb2 import Charge, ModelCall, Trace

# The cause of the gap in a trial that had spent its funds when its agent asked for another reply.
FUNDS_SPENT = "The trial was cut short, because it had spent its share of the budget."


@dataclass(frozen=True)
class Rates:
    """Dollars for a million tokens of each kind."""

    input: float
    output: float
    cache_read: float
    cache_write: float
    long_cache_write: float
    # The rates apply to the whole of a call that has more input tokens than this.
    above_tokens: int = 0


@dataclass(frozen=True)
class Price:
    """One model's rates, ordered by the size of call from which they apply."""

    tiers: tuple[Rates, ...]

    @property
    def is_free(self) -> bool:
        return not any(rates.input or rates.output or rates.cache_read or rates.cache_write for rates in self.tiers)

    def of(self, call: ModelCall) -> float:
        rates = self._rates(call)
        return (
            fresh_tokens(call) * rates.input
            + call.cache_read_tokens * rates.cache_read
            + (call.cache_write_tokens - call.long_cache_write_tokens) * rates.cache_write
            + call.long_cache_write_tokens * rates.long_cache_write
            + call.output_tokens * rates.output
        ) / 1e6

    def without_cache(self, call: ModelCall) -> float:
        return self.of(ModelCall(input_tokens=call.input_tokens, output_tokens=call.output_tokens))

    def _rates(self, call: ModelCall) -> Rates:
        return next((one for one in reversed(self.tiers) if call.input_tokens > one.above_tokens), self.tiers[0])


def fresh_tokens(call: ModelCall) -> int:
    return max(0, call.input_tokens - call.cache_read_tokens - call.cache_write_tokens)


@dataclass(frozen=True)
class Funds:
    """What one attempt at a trial may spend, and whose money it is. None of it is part of the trial's key."""

    # The price of each model that the trial may call, if it has one.
    prices: dict[str, Price] = field(default_factory=dict)
    # The gateway starts no call once the trial has spent this much. None means that there is no limit.
    dollars: float | None = None
    accounts: tuple[str, ...] = ()

    @property
    def are_free(self) -> bool:
        return all(price.is_free for price in self.prices.values())

    def cost(self, call: ModelCall) -> float:
        return self.prices[call.model].of(call) if call.model in self.prices else 0.0

    def are_spent(self, dollars: float) -> bool:
        return self.dollars is not None and dollars >= self.dollars

    def reservation(self) -> Charge:
        return Charge(dollars=self.dollars or 0, accounts=self.accounts)


def settle(trace: Trace, reservation: Charge) -> None:
    """Set the trace's charge to the cost of its calls. If its events were lost, all that was reserved is charged."""
    dollars = sum(event.model_call.dollars for event in trace.events) if trace.events else reservation.dollars
    if dollars or reservation.accounts:
        trace.charge.CopyFrom(Charge(dollars=dollars, accounts=reservation.accounts))
