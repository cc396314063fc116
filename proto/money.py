"""Amounts of US dollars, as users give them and as reports show them."""

import re
import sys

from skill_oracle.proto.errors import BadInput

_AMOUNT = re.compile(r"\$?\s*([0-9]+\.?[0-9]*|\.[0-9]+)")


def parse_dollars(text: str) -> float:
    """Read an amount such as 5, 2.50 or $5. A comma is refused, since it means different things in 1,000 and 5,00."""
    if found := _AMOUNT.fullmatch(text.strip()):
        return check_dollars(float(found[1]), "the amount")
    hint = "" if text.strip() else " A shell reads $5 as a variable, so leave out the sign."
    raise BadInput(
        f"{text[:40]!r} is not an amount of dollars. Write 0 or more, with no comma, such as 5 or 2.50.{hint}"
    )


def check_dollars(amount: object, name: str) -> float:
    if isinstance(amount, bool) or not isinstance(amount, int | float) or not 0 <= amount <= sys.float_info.max:
        raise BadInput(f"{name} is {amount!r:.40}, which is not an amount of dollars. Give a number, 0 or more.")
    return float(amount)


def in_dollars(amount: float) -> str:
    """Show cents, and two more digits of an amount for which cents say too little."""
    return f"${amount:,.2f}" if amount >= 0.1 or amount == round(amount, 2) else f"${amount:.4f}"
