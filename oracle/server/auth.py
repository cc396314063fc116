"""Decides who a caller is and what it may ask for. With no callers in the config, anyone may ask for anything."""

import functools
import hashlib
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from google.protobuf.message import Message

from skill_oracle.oracle.config import Caller, Config
from skill_oracle.proto.errors import BadInput, Denied
from skill_oracle.v1.service_pb2 import EvaluateRequest, ListTrapsRequest, SuggestPermissionsRequest, TrialOptions

# Only an operator may call any other method, so a new method is closed to callers until it is listed here.
_NAMES = "Evaluate EvaluateStream Plan Run Rollout Batch GetTrace GetVerdict ListRules ListTraps SuggestPermissions"
_FOR_CALLERS = {
    *(f"/skill_oracle.v1.OracleService/{name}" for name in (*_NAMES.split(), "ListVerdicts", "Explain")),
    "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
}
# A caller with no policy may send these, although they hold TrialOptions.
_RUN_NO_TRIAL = (ListTrapsRequest, SuggestPermissionsRequest)

_Found = TypeVar("_Found", bound=Message)


class Authorizer:
    """Identifies a caller by its token or certificate, and checks its calls against the config's [callers]."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._by_token: dict[str, str] = {}
        self._by_certificate: dict[str, str] = {}
        for name, caller in config.callers.items():
            if caller.certificate and not config.server.client_ca:
                raise BadInput(f"{config.source}: callers.{name}.certificate needs server.client_ca.")
            credentials = [(self._by_token, digest) for digest in caller.token_sha256]
            if caller.certificate:
                credentials.append((self._by_certificate, caller.certificate))
            for known, credential in credentials:
                if known.setdefault(credential, name) != name:
                    other = known[credential]
                    raise BadInput(f"{config.source}: callers.{name} and {other} share a token or certificate.")

    def identify(self, authorization: str, common_names: Iterable[bytes] = ()) -> tuple[str, Caller | None]:
        """Return the caller's name and settings. A wrong token is refused even if the certificate is known."""
        if not self._config.callers:
            return "", None
        scheme, _, token = authorization.partition(" ")
        if authorization:
            digest = hashlib.sha256(token.strip().encode(errors="replace")).hexdigest()
            name = self._by_token.get(digest) if scheme.lower() == "bearer" and token.strip() else None
        else:
            name = next((self._by_certificate.get(one.decode(errors="replace")) for one in common_names), None)
        if not name:
            cause = "does not know this token" if authorization else "needs a token, or a certificate that it knows"
            raise Denied(f"The oracle {cause}. Set SKILL_ORACLE_TOKEN to one from its operator.", known=False)
        return name, self._config.callers[name]

    def admit(self, method: str, caller: Caller | None) -> None:
        if caller and caller.role != "operator" and not (caller.role == "caller" and method in _FOR_CALLERS):
            raise Denied(f"The role {caller.role} may not call {method.rpartition('/')[2]}. Ask an operator.")

    def check(self, request: Message, caller: Caller | None) -> None:
        """Raise Denied if the caller may not ask for this, and lower `max_trials` to its budget for one verdict."""
        restricted = caller if caller and caller.role != "operator" else None
        if restricted:
            for options in _find(TrialOptions, request):
                self._check_options(options, request, restricted)
        for evaluation in _find(EvaluateRequest, request):
            if restricted and (policy := evaluation.policy or "gate") not in restricted.policies:
                yours = ", ".join(restricted.policies) or "none"
                raise Denied(f"This caller may not use the policy {policy[:40]}. Its policies are: {yours}.")
            if restricted and evaluation.approve_permissions:
                raise Denied("Only an operator can approve wider permissions.")
            if most := (caller and caller.trials_per_request) or self._config.server.trials_per_request:
                asked = evaluation.max_trials if evaluation.HasField("max_trials") else most
                evaluation.max_trials = min(most, 2**32 - 1, asked)

    def _check_options(self, options: TrialOptions, request: Message, caller: Caller) -> None:
        """Refuse an agent, suite or backend that the operator did not allow, since it could be a weaker one."""
        if not (caller.policies or isinstance(request, _RUN_NO_TRIAL)):
            raise Denied("This caller has no policy, so it may run nothing. Ask an operator.")
        defaults = {"agent": self._config.agent, "suite": self._config.suite, "backend": self._config.backend}
        if isinstance(request, ListTrapsRequest):
            defaults["suite"] = self._config.suite or "traps"
        for kind, default in defaults.items():
            if (chosen := getattr(options, kind)) not in ("", default, *getattr(caller, f"{kind}s")):
                raise Denied(f"This caller may not choose the {kind} {chosen[:40]}. Leave out --{kind}.")


def _find(kind: type[_Found], message: Message) -> Iterator[_Found]:
    """Yield every message of this kind that `message` is or holds, at any depth.

    A field that is not set counts as an empty message, because the service reads it as one.
    """
    if isinstance(message, kind):
        yield message
        return
    for field in message.DESCRIPTOR.fields:
        if not (field.message_type and _can_hold(field.message_type, kind.DESCRIPTOR)):
            continue
        value = getattr(message, field.name)
        if field.message_type.GetOptions().map_entry:
            children = value.values()
        elif field.is_repeated:
            children = value
        else:
            # Reading the unset fields of a type that can hold itself would never end.
            is_endless = not message.HasField(field.name) and _can_hold(field.message_type, message.DESCRIPTOR)
            children = () if is_endless else (value,)
        for child in children:
            yield from _find(kind, child)


@functools.cache
def _can_hold(outer: Any, inner: Any) -> bool:
    """Say whether the message type with the descriptor `outer` is `inner`, or has a field of it at any depth."""
    reached = [outer]
    for descriptor in reached:
        reached += {field.message_type for field in descriptor.fields} - {None, *reached}
    return inner in reached
