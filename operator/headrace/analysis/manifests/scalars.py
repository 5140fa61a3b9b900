"""What an unquoted word means to kubectl, whose YAML is neither PyYAML's 1.1 nor 1.2.

Unlike PyYAML it reads `y` and `n` as booleans and `1e3` as a number, and it leaves dates and `12:30` as text.
"""

import math
import re
from decimal import Decimal

Scalar = None | bool | int | float | str


def _spellings(value: Scalar, *words: str) -> dict[str, Scalar]:
    return {each: value for word in words for each in (word, word.title(), word.upper())}


_WORDS = {
    **_spellings(None, "", "~", "null"),
    **_spellings(True, "true", "yes", "y", "on"),
    **_spellings(False, "false", "no", "n", "off"),
    **_spellings(math.inf, ".inf", "+.inf"),
    **_spellings(-math.inf, "-.inf"),
    **dict.fromkeys((".nan", ".NaN", ".NAN"), math.nan),
}
_INTEGER = re.compile(
    r"[-+]?(?:(?P<octal>0[0-7]+)|0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+|0|[1-9][0-9]{0,18})"
)
_FLOAT = re.compile(r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?")
_INT64 = range(-(2**63), 2**63)


def plain_value(text: str) -> Scalar:
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789":
        return text
    # Go takes underscores anywhere in a number, but after a leading dot only between digits.
    digits = re.sub(r"(?<=[0-9])_(?=[0-9])" if text[0] == "." else "_", "", text)
    if whole := _INTEGER.fullmatch(digits):
        number = int(digits, 8 if whole["octal"] else 0)
        if number in _INT64:
            return number
        if 0 < number < 2**64:
            return float(number)
    if _FLOAT.fullmatch(digits) and math.isfinite(real := float(digits)):
        # On its way to the API server it becomes JSON, where 2.0 is written as 2.
        return int(Decimal(repr(real))) if real.is_integer() and abs(real) < 2**63 else real
    return text


def key_text(value: Scalar) -> str:
    """JSON's keys are text."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def surprise(text: str, value: Scalar) -> str | None:
    """How the value may differ from what its author meant."""
    if isinstance(value, bool) and text.lower() not in ("true", "false"):
        return f"YAML reads {text} as {key_text(value)}; write that, or put it in quotes for the text"
    if isinstance(value, int | float) and re.match(r"[-+]?0[0-9]", text):
        return "YAML reads digits with a leading zero as a number, in octal if it can; put them in quotes"
    if isinstance(value, float) and text.lstrip("+-").isdecimal():
        return "this number does not fit in 64 bits and loses digits; put it in quotes"
    return None


def lost_zero(text: str, value: Scalar) -> str | None:
    """`1.10` is a fine price, but a lost version."""
    if isinstance(value, int | float) and re.fullmatch(r"[0-9]+\.[0-9]+0", text):
        return f"YAML reads {text} as the number {value}; write that, or put it in quotes for the text"
    return None
