"""The errors that cross the wire. Each message names the thing, the cause and the way out."""


class OracleError(Exception):
    """No verdict was reached."""


class BadInput(OracleError):
    """A skill, option, config or rule file is wrong."""


class NotFound(BadInput):
    """The oracle holds no skill or trace by that name."""

    def __init__(self, message: str, name: str = "") -> None:
        super().__init__(message)
        self.name = name


class Unavailable(OracleError):
    """The oracle could not judge: no sandbox, no server, or no usable store."""
