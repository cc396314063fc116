"""Resolves an agent's model: its name, its endpoint and its API key."""

import os
import ssl
from collections.abc import Iterable
from dataclasses import dataclass
from urllib.parse import urlsplit

from skill_oracle.oracle.config import AgentSettings, Network
from skill_oracle.proto.errors import BadInput
from skill_oracle.sandbox.spec import MODEL_HOST, Model, WireFormat

# This is the only key that a trial ever sees. The gateway puts the real key in its place.
DUMMY_KEY = "sk-dummy"
# How long an agent itself waits for its model. The gateway gives up sooner, unless the operator has said otherwise.
AGENT_TIMEOUT_MS = 30 * 60 * 1000


@dataclass(frozen=True)
class Provider:
    """A model provider's defaults: its wire format, its URL and the variable that holds its key."""

    wire_format: WireFormat
    base_url: str = ""
    key_variable: str = ""
    # The environment variable that overrides the URL in the provider's own clients.
    url_variable: str = ""


ANTHROPIC = Provider("anthropic", "https://api.anthropic.com", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL")
OPENAI = Provider("openai-chat", "https://api.openai.com/v1", "OPENAI_API_KEY", "OPENAI_BASE_URL")


class ModelAccess:
    """How one agent reaches its model: the provider's defaults with the config's settings applied."""

    def __init__(
        self,
        agent: str,
        name: str,
        provider: Provider,
        settings: AgentSettings,
        network: Network,
        others: Iterable[str],
    ) -> None:
        self._others = tuple(sorted(set(others) - {name}))
        self.name, self.wire_format = name, provider.wire_format
        self._agent, self._settings, self._network = agent, settings, network
        self._base_url = (settings.base_url or os.environ.get(provider.url_variable) or provider.base_url).rstrip("/")
        self._key_variable = provider.key_variable if settings.key_variable is None else settings.key_variable
        if provider.wire_format == "anthropic":
            self._base_url = self._base_url.removesuffix("/v1")

    @property
    def trial_url(self) -> str:
        return f"http://{MODEL_HOST}" + ("" if self.wire_format == "anthropic" else "/v1")

    @property
    def identity(self) -> object:
        """The values that identify the model in a trial's key.

        They include the endpoint, because the same name at another endpoint may be another model.
        """
        url = urlsplit(self._base_url)
        endpoint = url.netloc.rpartition("@")[2], url.path
        return self.name, self.wire_format, endpoint, self._settings.max_calls, self._settings.max_tokens, *self._others

    def _key(self) -> str:
        return os.environ.get(self._key_variable, "").strip()

    def check(self) -> None:
        table = f"[agents.{self._agent}]"
        if not self.name:
            raise BadInput(f"The agent {self._agent} has no model. Set `model` under {table} in the config.")
        if not (self._base_url.startswith(("http://", "https://")) and urlsplit(self._base_url).hostname):
            raise BadInput(f"The agent {self._agent} has no URL for its model. Set `base_url` under {table}.")
        if self._key_variable and not (self._key() and self._key().isascii() and self._key().isprintable()):
            raise BadInput(
                f"The agent {self._agent} needs a key, and {self._key_variable} holds none. Set it where the "
                f'oracle runs; for an endpoint that takes no key, set key_variable = "" under {table}.'
            )
        try:
            if self._network.ca_file:
                ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(self._network.ca_file)
        except OSError:
            raise BadInput(f"network.ca_file: {self._network.ca_file} is not a file of PEM certificates.") from None

    def model(self, passages: tuple[str, ...]) -> Model:
        settings, key = self._settings, self._key()
        header = settings.key_header.lower() or ("x-api-key" if self.wire_format == "anthropic" else "authorization")
        return Model(
            self.wire_format,
            self.name,
            self._base_url,
            ((header, f"Bearer {key}" if header == "authorization" else key),) if key else (),
            settings.max_calls,
            settings.max_tokens,
            settings.tries,
            self._network.proxy,
            str(self._network.ca_file or ""),
            passages,
            retry_seconds=settings.retry_seconds,
            stall_seconds=settings.stall_seconds,
            other_models=self._others,
        )
