"""Usage, prices, amounts and the ledger, with no sandbox."""

import asyncio
import json
import random

import pytest
from genai_prices import Usage, calc_price
from temporalio.converter import DataConverter

from skill_oracle.cache.location import open_store
from skill_oracle.oracle.config import Config, PriceSettings
from skill_oracle.oracle.temporal.workflow import TrialInput
from skill_oracle.oracle.trials.ledger import Account, Ledger, OutOfBudget
from skill_oracle.oracle.trials.prices import PriceList
from skill_oracle.proto.errors import BadInput
from skill_oracle.proto.money import check_dollars, parse_dollars
from skill_oracle.sandbox.money import Funds, fresh_tokens, settle
from skill_oracle.sandbox.proxy.formats import read_reply
from skill_oracle.v1.trace_pb2 import ModelCall, Trace, TrialKey

ANTHROPIC = {
    "input_tokens": 10,
    "cache_read_input_tokens": 60,
    "cache_creation_input_tokens": 30,
    "cache_creation": {"ephemeral_5m_input_tokens": 25, "ephemeral_1h_input_tokens": 5},
}
DETAILS = {"cached_tokens": 60, "cache_write_tokens": 30}
RESPONSE = {"output": [], "usage": {"input_tokens": 100, "output_tokens": 7, "input_tokens_details": DETAILS}}
CHAT = {"prompt_tokens": 100, "completion_tokens": 7, "prompt_tokens_details": DETAILS}
REPLIES = {
    "anthropic": (
        {"type": "message", "content": [], "usage": ANTHROPIC | {"output_tokens": 7}},
        [
            {"type": "message_start", "message": {"content": [], "usage": ANTHROPIC | {"output_tokens": 1}}},
            {"type": "message_delta", "usage": {"output_tokens": 7, "cache_read_input_tokens": None}},
            {"type": "message_stop"},
        ],
    ),
    "openai-responses": (RESPONSE, [{"type": "response.completed", "response": RESPONSE}]),
    "openai-chat": (
        {"choices": [{"message": {}}], "usage": CHAT},
        [{"choices": [{"delta": {}, "finish_reason": "stop"}], "usage": None}, {"choices": [], "usage": CHAT}],
    ),
}
FUNDS = Funds({"m": PriceList({"m": PriceSettings(input=3, output=15)}, "").get("m")})


@pytest.mark.parametrize("wire_format", REPLIES)
@pytest.mark.parametrize("streamed", [False, True])
def test_usage_keeps_the_kinds_of_input_apart(wire_format, streamed):
    whole, events = REPLIES[wire_format]
    body = "".join(f"data: {json.dumps(event)}\n\n" for event in events) if streamed else json.dumps(whole)
    reply = read_reply(body.encode(), wire_format)
    counts = reply.input_tokens, fresh_tokens(reply), reply.cache_read_tokens, reply.cache_write_tokens
    assert (reply.complete, *counts, reply.output_tokens) == (True, 100, 10, 60, 30, 7)
    assert reply.long_cache_write_tokens == (5 if wire_format == "anthropic" else 0)


@pytest.mark.parametrize(
    ("model", "url", "listed_as"),
    [
        ("claude-sonnet-4-5", "https://api.anthropic.com", "claude-sonnet-4-5"),
        ("claude-haiku-4-5-20251001", "http://proxy.test", "claude-haiku-4-5"),
        ("anthropic/claude-sonnet-4-5", "http://proxy.test", "claude-sonnet-4-5"),
        ("gpt-5.4", "https://api.openai.com/v1", "gpt-5.4"),
    ],
)
@pytest.mark.parametrize("size", [10_000, 200_000, 300_000])
def test_the_tables_prices_are_those_that_genai_prices_computes(model, url, listed_as, size):
    tokens = {"input_tokens": size, "cache_read_tokens": 5000, "cache_write_tokens": 2000, "output_tokens": 900}
    expected = calc_price(Usage(**tokens), listed_as).total_price
    assert PriceList({}, url).get(model).of(ModelCall(**tokens)) == pytest.approx(float(expected))


def test_the_configs_price_comes_before_the_tables_and_an_unknown_model_has_none():
    prices = PriceList({"Claude-Sonnet-4-5": PriceSettings(input=1, output=2, cache_read=0)}, "http://proxy.test")
    call = ModelCall(input_tokens=3_000_000, cache_read_tokens=10**6, cache_write_tokens=10**6, output_tokens=10**6)
    assert prices.get("claude-sonnet-4-5").of(call) == 4
    assert prices.get("claude-sonnet-4-5").without_cache(call) == 5
    assert prices.get("our-own-model") is None


def test_a_models_name_that_toml_split_at_its_dot_is_explained():
    with pytest.raises(ValueError, match="in quotes"):
        Config.model_validate({"prices": {"gpt-5": {"4": {"input": 1, "output": 2}}}})


def test_amounts_are_read_as_people_write_them():
    assert [parse_dollars(text) for text in ("5", "$5", " 2.50 ", ".5", "0")] == [5, 5, 2.5, 0.5, 0]


@pytest.mark.parametrize("text", ["-1", "nan", "inf", "5,00", "1,000", "", "€5", "five", "9" * 400])
def test_other_text_is_not_an_amount(text):
    with pytest.raises(BadInput, match="not an amount of dollars"):
        parse_dollars(text)


@pytest.mark.parametrize("amount", [-0.01, float("nan"), float("inf"), "5", True, 10**400])
def test_other_values_are_not_amounts(amount):
    with pytest.raises(BadInput, match="not an amount of dollars"):
        check_dollars(amount, "budget")


def test_funds_reach_a_worker_whole_and_a_lost_trial_is_charged_all_of_them():
    sent = TrialInput({}, [], "team", 30, funds=Funds(FUNDS.prices, 0.5, ("abc",)))
    converter = DataConverter.default.payload_converter
    (received,) = converter.from_payloads(converter.to_payloads([sent]), [TrialInput])
    assert received == sent
    settle(lost := Trace(), received.funds.reservation())
    assert lost.charge.dollars == 0.5


@pytest.mark.parametrize("budget", [0.05, 3, 12])
def test_24_trials_at_once_overrun_a_budget_by_no_more_than_their_calls(tmp_path, budget):
    """Each trial acts as the gateway does: it starts no call once its funds are spent."""
    store, chance, call = open_store(tmp_path), random.Random(1), 0.01
    ledger, running, crowds, calls = Ledger(store), set(), [], []

    async def trial(number):
        async with ledger.reserve("", TrialKey(), [Account("abc", budget)], FUNDS, 24, asyncio.Event()) as funds:
            running.add(number)
            crowds.append(len(running))
            trace = Trace(id=str(number), key=TrialKey(skill="s"), started_unix_us=2**60)
            for _ in range(chance.choice([5, 5, 5, 40])):
                if not funds.are_spent(call * len(trace.events)):
                    calls.append(trace.events.add(model_call=ModelCall(dollars=call)))
                    await asyncio.sleep(0.003)
            settle(trace, funds.reservation())
            store.put_trace(trace)
            running.remove(number)

    async def job(numbers):
        with pytest.raises(OutOfBudget):
            for number in numbers:
                await trial(number)

    async def all_jobs():
        numbers = iter(range(1000))
        await asyncio.gather(*(job(numbers) for _ in range(24)))

    asyncio.run(all_jobs())
    assert budget - 5 * call <= len(calls) * call <= budget + max(crowds) * call
    assert sum(store.charges("", "abc", 0)) == pytest.approx(len(calls) * call)
    assert max(crowds) > 4 or budget < 12
    assert store.attempts("s", "", "")[0].key == TrialKey(skill="s")
