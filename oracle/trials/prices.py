"""Finds a model's price in the config, or else in the table that genai-prices bundles."""

import functools
import json
from collections.abc import Mapping
from datetime import UTC, date, datetime, time
from typing import Any

from skill_oracle.oracle.config import PriceSettings
from skill_oracle.sandbox.money import Price, Rates

# Anthropic, which alone offers a cache entry that lasts an hour, bills it at twice the price of input.
_LONG_CACHE_FACTOR = 2
_TABLE_FIELDS = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok", "cache_write_1h_mtok")


class PriceList:
    """The prices of the models behind one endpoint."""

    def __init__(self, configured: Mapping[str, PriceSettings], base_url: str) -> None:
        self._configured, self._base_url = {name.lower(): one for name, one in configured.items()}, base_url

    def is_configured(self, model: str) -> bool:
        return model.lower() in self._configured

    def get(self, model: str) -> Price | None:
        if own := self._configured.get(model.lower()):
            return Price((_rates(own.input, own.output, own.cache_read, own.cache_write),))
        return _from_table(model, self._base_url, datetime.now(UTC).date()) if model else None


def lines_to_add(model: str) -> str:
    """Return the TOML that gives this model a price, for the operator to fill in."""
    keys = ("input", "output", "cache_read", "cache_write")
    return "\n".join([f"[prices.{json.dumps(model, ensure_ascii=False)}]", *(f"{key} = DOLLARS" for key in keys)])


def _rates(
    fresh: float,
    output: float | None,
    cache_read: float | None,
    cache_write: float | None,
    long_cache_write: float | None = None,
    above_tokens: int = 0,
) -> Rates:
    read, write = (fresh if rate is None else rate for rate in (cache_read, cache_write))
    long_write = max(write, _LONG_CACHE_FACTOR * fresh) if long_cache_write is None else long_cache_write
    return Rates(fresh, output or 0, read, write, long_write, above_tokens)


@functools.lru_cache(maxsize=256)
def _from_table(model: str, base_url: str, day: date) -> Price | None:
    # The table takes a while to load, and a request without a model does not need it.
    from genai_prices.data_snapshot import get_snapshot

    table = get_snapshot()
    try:
        provider = table.find_provider(None, None, base_url).id
    except LookupError:
        # The endpoint is a proxy, so the name has to say whose model it is, as `anthropic/claude-sonnet-4-5` does.
        provider = "litellm"
    try:
        _, entry = table.find_provider_model(model, None, provider, None)
    except LookupError:
        return None
    # A price that depends on the hour is taken at its highest, so that a budget holds all day.
    by_hour = (entry.get_prices(datetime.combine(day, time(hour), UTC)) for hour in range(24))
    prices = max(by_hour, key=lambda one: _at(one.input_mtok, 0) or 0)
    listed = [getattr(prices, name, None) for name in _TABLE_FIELDS]
    if listed[0] is None:
        return None
    starts = sorted({0, *(tier.start for one in listed for tier in getattr(one, "tiers", ()))})

    def rates(start: int) -> Rates:
        fresh, output, read, write, long_write = (_at(one, start) for one in listed)
        return _rates(fresh or 0, output, read, write, long_write, start)

    return Price(tuple(map(rates, starts)))


def _at(price: Any, start: int) -> float | None:
    """Return a rate of the table, which may have tiers, for a call with more than `start` input tokens."""
    if hasattr(price, "tiers"):
        price = next((tier.price for tier in reversed(price.tiers) if tier.start <= start), price.base)
    return None if price is None else float(price)
