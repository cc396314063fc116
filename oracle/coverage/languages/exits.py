"""Compares the statements that leave, in any language, by their text."""

import re

# The outcome of a statement that ends the program, or raises an exception, as a failure.
FAILURE = "failure"

_FAILS = re.compile(r"(raise|throw)\b|((\w+ \. )*(_?exit|quit) (\( )?|process \. exitCode = )(?![0()]|None|.?\$\?)\S")
_LEAVES = re.compile(r"(return|break|continue|true|false|(\w+ \. )*(_?exit|exitCode|quit))( |$)")
_REFUSES = re.compile(r"""\bexit(Code =| \()? 2\b|[dD]ecision\W+(deny|block|ask)\b""")
_TELLS_OF_FAILURE = re.compile(r"error|fail|invalid|false|none|null", re.IGNORECASE)
_STRING = re.compile(r"""f?(["'`])(?:\\.|(?!\1)[^\\])*\1""", re.DOTALL)


def refuses(text: str) -> bool:
    """Tell whether a statement does what a hook does to stop a tool call. No other status than 2 stops one."""
    return bool(_REFUSES.search(text))


def outcome(text: str) -> str:
    """Return what the caller gets from a statement, without an error's wording. It is empty unless it leaves."""
    if _FAILS.match(text):
        return FAILURE
    if not _LEAVES.match(text):
        return ""
    return _STRING.sub("''", text) if _TELLS_OF_FAILURE.search(text) else text
