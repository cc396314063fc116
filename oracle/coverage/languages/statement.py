"""The statement, which is the unit of coverage in every language."""

from dataclasses import dataclass


class Unparsable(Exception):
    """A file is not valid in its language. The message says why."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


@dataclass(frozen=True)
class Statement:
    """The smallest piece of code that runs or does not.

    A compound statement counts as its header, and its body's statements stand by themselves. So does a part that may
    be skipped while the rest of its line runs, such as the right side of `&&`.
    """

    first_line: int
    last_line: int
    # Its tokens, without comments or layout, so that reformatting changes nothing.
    text: str
    # A digest of the headers of the branches, loops and handlers around it, and the names of its functions.
    context: str
    # The text of the nearest statement before it that is more than a message. It changes when that one is removed or
    # moved.
    previous: str
    # It only leaves, or reports a message made of literals and the script's own variables, so it need not run.
    exempt: bool = False
    ran: bool = False
    # Why it was reached and did not do its work.
    failure: str = ""
    # How many ways the code just before it has to keep it from running: the exits within the previous statement, or
    # the earlier branches of its own.
    guards: int = 0
