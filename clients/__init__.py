"""Ask an oracle for verdicts. What this module exports is the public Python API."""

from skill_oracle.clients.aio import AsyncClient
from skill_oracle.clients.client import Client
from skill_oracle.clients.decisions import accepted, could_not_judge
from skill_oracle.clients.optimiser.budget import OutOfTrials
from skill_oracle.clients.optimiser.constraint import Constraint
from skill_oracle.proto.errors import BadInput, Busy, Denied, NotFound, OracleError, Unavailable

__all__ = [
    "AsyncClient",
    "BadInput",
    "Busy",
    "Client",
    "Constraint",
    "Denied",
    "NotFound",
    "OracleError",
    "OutOfTrials",
    "Unavailable",
    "accepted",
    "could_not_judge",
]
