"""The errors that the server and the clients share. Each message names the thing, the cause and the way out."""


class OracleError(Exception):
    """The base of all the oracle's errors. Any of them means that no verdict was reached."""


class BadInput(OracleError):
    """A skill, option, config or rule file is wrong."""


class InvalidSkill(BadInput):
    """A skill's own files are wrong, whatever the options and the config of the request.

    `role` says which of the request's skills it is: "candidate", "baseline" or "skill". The message names a file as
    `ROLE/PATH`, and `cause` is the message without that leading `ROLE/`.
    """

    def __init__(self, message: str, role: str = "skill") -> None:
        super().__init__(message)
        self.role = role
        self.cause = message.removeprefix(f"{role}/")


class NotFound(BadInput):
    """The oracle holds no skill or trace by that name."""

    def __init__(self, message: str, name: str = "") -> None:
        super().__init__(message)
        self.name = name


class Unavailable(OracleError):
    """The oracle could not judge: no sandbox, no server, or no usable store."""


class Denied(Unavailable):
    """The oracle does not know the caller, or does not let it ask for this."""

    def __init__(self, message: str, known: bool = True) -> None:
        super().__init__(message)
        self.known = known


class Busy(Unavailable):
    """The caller's queue is full or its trial budget is spent. Asking again after `seconds` may work."""

    def __init__(self, message: str, seconds: float = 0) -> None:
        super().__init__(message)
        self.seconds = seconds
