"""Builds requests and translates gRPC errors, for both the blocking and the asyncio client."""

import contextlib
import os
import secrets
from collections.abc import Iterator, Sequence
from typing import Any, TypedDict, TypeVar, Unpack, cast

import grpc
from google.protobuf.message import Message
from google.rpc import error_details_pb2
from grpc_status import rpc_status

from skill_oracle.proto import bundle
from skill_oracle.proto.errors import BadInput, Busy, Denied, InvalidSkill, NotFound, Unavailable
from skill_oracle.proto.money import check_dollars
from skill_oracle.v1.service_pb2 import (
    Budget,
    EvaluateRequest,
    ListTrapsRequest,
    RunRequest,
    TrialOptions,
    ValidateTrapsRequest,
)
from skill_oracle.v1.skill_pb2 import Skill, SkillRef
from skill_oracle.v1.verdict_pb2 import ScanRequest

# A skill is given as a folder, as a packed `Skill`, or as the digest of a skill that the oracle holds.
SkillSource = str | os.PathLike[str] | Skill

# These are the highest limits that an oracle can be configured with. The client does not know the actual limits.
CEILING = bundle.SkillLimits(192 * 2**20, 100_000, 128, 192 * 2**20)

_AboutTraps = TypeVar("_AboutTraps", ListTrapsRequest, ValidateTrapsRequest)

TLS_SCHEMES = ("grpcs://", "https://")


class RunOptions(TypedDict, total=False):
    """The keyword arguments that choose how trials run."""

    agent: str | None
    suite: str | None
    backend: str | None
    sensors: Sequence[str] | None
    scan: ScanRequest | None
    # The most US dollars to spend on model calls. Calls that are given one `Budget` with an id share it.
    budget: float | Budget | None


class EvaluateOptions(RunOptions, total=False):
    """The keyword arguments of a request for a verdict."""

    policy: str | None
    approve_permissions: str | None
    label: str | None
    max_trials: int | None


class GateOptions(EvaluateOptions, total=False):
    """The further keyword arguments that the `gate` and `batch` commands use."""

    new_skill_needs_approval: bool
    fall_back_to_runbook: bool
    skip_unchanged: bool


def budget_of(given: float | Budget | None) -> Budget | None:
    """Return a budget with an id of its own, which a call's retries and a batch's skills then share."""
    if given is None:
        return None
    if isinstance(given, Budget):
        return Budget(dollars=given.dollars, id=given.id or secrets.token_hex(16))
    return Budget(dollars=check_dollars(given, "budget"), id=secrets.token_hex(16))


def identify(request: EvaluateRequest) -> None:
    """Give the request an id, by which the oracle counts the trials of its retries against one `max_trials`."""
    request.call_id = secrets.token_hex(16)


def trial_options(**options: Unpack[RunOptions]) -> TrialOptions:
    # A bare string would otherwise be read as a sequence of one-letter sensor names.
    if isinstance(sensors := options.get("sensors"), str):
        options["sensors"] = [sensors]
    return TrialOptions(**cast(dict[str, Any], options))


class Uploads:
    """The skills of one request. Each is named by its digest, and uploaded only if the oracle turns out to lack it."""

    def __init__(self) -> None:
        self._unsent: list[tuple[SkillRef, Skill]] = []

    def evaluation(
        self,
        candidate: SkillSource | None,
        baseline: SkillSource | None,
        request: EvaluateRequest,
        **options: Unpack[EvaluateOptions],
    ) -> None:
        """Fill in `request` with the options and the digests of the two skills."""
        given: dict[str, Any] = dict(options)
        named = {name: given.pop(name, None) for name in RunOptions.__annotations__ if name not in ("scan", "budget")}
        if unknown := given.keys() - GateOptions.__annotations__.keys():
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        given["budget"] = budget_of(given.get("budget"))
        request.MergeFrom(EvaluateRequest(options=trial_options(**named), **given))
        identify(request)
        for reference, source in ((request.candidate, candidate), (request.baseline, baseline)):
            if source is not None:
                self._name(reference, source)

    def run(self, skill: SkillSource, **options: Unpack[RunOptions]) -> RunRequest:
        scan, budget = options.pop("scan", None), budget_of(options.pop("budget", None))
        request = RunRequest(scan=scan, budget=budget, options=trial_options(**options))
        self._name(request.skill, skill)
        return request

    def traps(self, request: _AboutTraps, skill: SkillSource | None) -> _AboutTraps:
        if skill is not None:
            self._name(request.skill, skill)
        return request

    def _name(self, reference: SkillRef, source: SkillSource) -> None:
        if isinstance(source, str) and source.startswith("sha256:"):
            reference.digest = source
            return
        skill = source if isinstance(source, Skill) else bundle.pack(source, CEILING)
        reference.digest = bundle.digest(skill)
        self._unsent.append((reference, skill))

    @contextlib.contextmanager
    def attempt(self, address: str) -> Iterator[None]:
        """Wrap one attempt at a call.

        If the oracle lacks one of the skills, add that skill to the request and suppress the error, so that the
        caller's loop sends the request again.
        """
        try:
            with errors(address):
                yield
        except NotFound as error:
            wanted = [(reference, skill) for reference, skill in self._unsent if reference.digest == error.name]
            if not (error.name and wanted):
                raise
            for reference, skill in wanted:
                reference.skill.CopyFrom(skill)


@contextlib.contextmanager
def errors(address: str) -> Iterator[None]:
    """Turn a gRPC error raised inside the block into the matching OracleError."""
    try:
        yield
    except grpc.RpcError as error:
        code, message = error.code(), error.details() or ""
        if code == grpc.StatusCode.NOT_FOUND:
            raise NotFound(message, _resource_name(cast(grpc.Call, error))) from None
        if code == grpc.StatusCode.INVALID_ARGUMENT:
            info = error_details_pb2.ErrorInfo()
            if _unpack(cast(grpc.Call, error), info) and (role := info.metadata.get("role")):
                raise InvalidSkill(message, role) from None
            raise BadInput(message) from None
        if code in (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED):
            raise Denied(message, code == grpc.StatusCode.PERMISSION_DENIED) from None
        if code == grpc.StatusCode.RESOURCE_EXHAUSTED and _unpack(
            cast(grpc.Call, error), hint := error_details_pb2.RetryInfo()
        ):
            raise Busy(message, hint.retry_delay.ToTimedelta().total_seconds()) from None
        if code == grpc.StatusCode.UNAVAILABLE and address.startswith(TLS_SCHEMES):
            # gRPC has one status for a failed handshake and for no listener, so its own explanation is passed on.
            message = (
                f"No oracle answers at {address}, or TLS with it failed. Check the address, SKILL_ORACLE_SERVER_CA, "
                f"the host's name, and any client certificate. gRPC reports: {message}"
            )
        elif code == grpc.StatusCode.UNAVAILABLE:
            message = f"No oracle answers at {address}. Run `skill-oracle serve`, or check the address and grpcs://."
        elif code == grpc.StatusCode.DEADLINE_EXCEEDED:
            message = "The deadline passed before the verdict. Finished trials are stored, so ask again."
        raise Unavailable(message or f"The call ended with {code.name}.") from error


def _resource_name(call: grpc.Call) -> str:
    resource = error_details_pb2.ResourceInfo()
    return resource.resource_name if _unpack(call, resource) else ""


def _unpack(call: grpc.Call, wanted: Message) -> bool:
    status = rpc_status.from_call(call)
    return bool(status and any(detail.Unpack(wanted) for detail in status.details))


@contextlib.contextmanager
def cancelling(call: Any) -> Iterator[Any]:
    """Cancel a streaming call when the block ends, so that the oracle stops work that nobody will read."""
    try:
        yield call
    finally:
        call.cancel()


def no_verdict() -> Unavailable:
    return Unavailable("The oracle ended the call without a verdict.")
