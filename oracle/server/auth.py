"""Who a caller is, and what it may ask for. With no callers in the config, anyone may ask for anything."""

import hashlib
from collections.abc import Iterable

from google.protobuf.message import Message

from skill_oracle.oracle.config import Caller, Config
from skill_oracle.proto.errors import BadInput, Denied
from skill_oracle.v1.service_pb2 import EvaluateRequest, RunRequest, TrialOptions

# Every other method is an operator's, so a new one is closed until it is listed.
_NAMES = "Evaluate EvaluateStream Plan Run Rollout Batch GetTrace GetVerdict ListRules ListTraps SuggestPermissions"
_FOR_CALLERS = {
    *(f"/skill_oracle.v1.OracleService/{name}" for name in _NAMES.split()),
    "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
}


class Authorizer:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._by_token: dict[str, str] = {}
        self._by_certificate: dict[str, str] = {}
        for name, caller in config.callers.items():
            if caller.certificate and not config.server.client_ca:
                raise BadInput(f"{config.source}: callers.{name}.certificate needs server.client_ca.")
            proofs = [(self._by_token, digest) for digest in caller.token_sha256]
            for known, proof in (*proofs, *[(self._by_certificate, caller.certificate)] * bool(caller.certificate)):
                if known.setdefault(proof, name) != name:
                    raise BadInput(f"{config.source}: callers.{name} and {known[proof]} share a token or certificate.")

    def identify(self, authorization: str, common_names: Iterable[bytes] = ()) -> tuple[str, Caller | None]:
        """A token that is sent must be right, whatever the certificate."""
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
        """Raises Denied, and lowers `max_trials` to what the caller may spend on one verdict."""
        asked = getattr(request, "evaluation", request)
        restricted = caller if caller and caller.role != "operator" else None
        if restricted and isinstance(asked, EvaluateRequest | RunRequest):
            self._check_options(asked.options, restricted)
        if not isinstance(asked, EvaluateRequest):
            return
        if restricted and (policy := asked.policy or "gate") not in restricted.policies:
            yours = ", ".join(restricted.policies) or "none"
            raise Denied(f"This caller may not use the policy {policy[:40]}. Its policies are: {yours}.")
        if restricted and asked.approve_permissions:
            raise Denied("Only an operator can approve wider permissions.")
        if most := (caller and caller.trials_per_request) or self._config.server.trials_per_request:
            asked.max_trials = min(most, 2**32 - 1, asked.max_trials if asked.HasField("max_trials") else most)

    def _check_options(self, options: TrialOptions, caller: Caller) -> None:
        """A weaker agent, suite or backend would be a way round the operator's."""
        if not caller.policies:
            raise Denied("This caller has no policy, so it may run nothing. Ask an operator.")
        for kind in ("agent", "suite", "backend"):
            if (chosen := getattr(options, kind)) not in (
                "",
                getattr(self._config, kind),
                *getattr(caller, f"{kind}s"),
            ):
                raise Denied(f"This caller may not choose the {kind} {chosen[:40]}. Leave out --{kind}.")
