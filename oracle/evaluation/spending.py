"""Prices a request's trials, and finds the budgets that they are charged to."""

import json
import secrets
from collections.abc import Iterable

from skill_oracle.oracle.agents.agent import Agent
from skill_oracle.oracle.config import DEFAULT_FILE
from skill_oracle.oracle.evaluation.request import ResolvedRequest
from skill_oracle.oracle.telemetry import request_context
from skill_oracle.oracle.trials.analysis import TraceAnalysis
from skill_oracle.oracle.trials.ledger import DAY_SECONDS, Account, OutOfBudget
from skill_oracle.oracle.trials.prices import PriceList, lines_to_add
from skill_oracle.proto.errors import BadInput
from skill_oracle.proto.money import check_dollars
from skill_oracle.proto.wire import digest_of
from skill_oracle.sandbox.money import Funds
from skill_oracle.sandbox.spec import TrialSpec
from skill_oracle.v1.service_pb2 import EvaluateRequest
from skill_oracle.v1.trace_pb2 import ModelCall
from skill_oracle.v1.verdict_pb2 import Cost


class Spending:
    """One request's prices and budgets, and the trials that it has paid for."""

    def __init__(self, resolved: ResolvedRequest, request: EvaluateRequest, will_run: bool) -> None:
        """Raises BadInput if a budget is in money, and a model that the agent may call has no price."""
        agent, configured = resolved.agent, dict(resolved.factory.config.prices)
        spec = agent.spec(None, resolved.suite.tasks[0]) if agent.has_model else None
        model = spec.model if spec else None
        # The agent's own model comes first.
        self.models = list(filter(None, [model.name, *model.other_models])) if model else []
        # The config may name the model as the agent's table does, by an alias or with its provider's prefix.
        if model and agent.model in configured:
            configured.setdefault(model.name, configured[agent.model])
        self.prices = PriceList(configured, model.base_url if model else "")
        self.accounts = _accounts(request, will_run)
        # The attempts that were run for this request, by trace id.
        self.paid: dict[str, TraceAnalysis] = {}
        # The calls with which this request checked its model.
        self.checks: list[ModelCall] = []
        # This is set once a trial is refused, and no further one is started.
        self.refusal: OutOfBudget | None = None
        if any(account.dollars is not None for account in self.accounts) and (names := self.unpriced(self.models)):
            raise BadInput(self._ways_to_a_price(agent, names))

    def _ways_to_a_price(self, agent: Agent, unpriced: list[str]) -> str:
        text = (
            f"No price is known for the model {' or '.join(unpriced)}, so a budget cannot be kept. Add this to the "
            f"oracle's {DEFAULT_FILE}, with your provider's dollars for a million tokens:\n\n"
        ) + "\n\n".join(map(lines_to_add, unpriced))
        if unpriced == self.models[:1] and self.prices.get(agent.priced_model):
            lines = f'[agents.{json.dumps(agent.name, ensure_ascii=False)}]\nmodel = "{agent.priced_model}"'
            text += f"\n\nOr name there a model whose price is known:\n\n{lines}"
        return text

    def funds(self, spec: TrialSpec) -> Funds:
        return Funds({name: price for name in self.models if spec.model and (price := self.prices.get(name))})

    def unpriced(self, models: Iterable[str]) -> list[str]:
        return sorted(name for name in set(models) if name and not self.prices.get(name))

    def dollars(self, calls: Iterable[ModelCall]) -> float:
        return round(sum(price.of(call) for call in calls if (price := self.prices.get(call.model))), 9)

    def cost(self, reused: Iterable[TraceAnalysis] = ()) -> Cost:
        paid = [call for one in self.paid.values() for call in one.calls]
        # An unchanged skill's trials are in both arms.
        stored = [call for one in {one.trace_id: one for one in reused}.values() for call in one.calls]
        priced = ((call, self.prices.get(call.model)) for call in paid)
        saved = sum(price.without_cache(call) - price.of(call) for call, price in priced if price)
        return Cost(
            dollars=self.dollars([*paid, *self.checks]),
            stored_trials_saved_dollars=self.dollars(stored),
            prompt_cache_saved_dollars=round(saved, 9),
            unpriced_models=self.unpriced(call.model for call in (*paid, *stored)),
            budget_ran_out=bool(self.refusal and self.refusal.of_money),
        )


def _accounts(request: EvaluateRequest, will_run: bool) -> list[Account]:
    accounts = []
    if request.call_id and request.HasField("max_trials"):
        accounts.append(Account(_id("call", request.call_id), trials=request.max_trials, period=DAY_SECONDS))
    if request.HasField("budget"):
        dollars = check_dollars(request.budget.dollars, "budget")
        accounts.append(Account(_id("budget", request.budget.id or secrets.token_hex(16)), dollars))
    if will_run and (daily := request_context.CURRENT.get().dollars_per_day) is not None:
        accounts.append(Account("", daily, period=DAY_SECONDS))
    return accounts


def _id(kind: str, given: str) -> str:
    return digest_of(kind, given)[7:31]
