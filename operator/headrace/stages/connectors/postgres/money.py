"""The type `money`, which counts the smallest coin of the currency that `lc_monetary` names.

With two decimals, a session takes the locale C, and amounts travel as text such as `$1,234.50`. C would make
¥1,000 into $10.00, also inside views and triggers. So with other decimals a session keeps the server's
locale, the type is called `money(0)` or `money(3)`, and amounts travel as decimals.
"""

import re
from typing import NamedTuple, Self

import pyarrow as pa
import pyarrow.compute as pc

from headrace.sql.text_columns import content

CENTS = 2
DIGITS = 19
_TYPE = re.compile(r"money(?:\((\d+)\))?(\[\])?")
_AS_IN_C = r"^-?\$\d{1,3}(,\d{3})*\.\d\d$"


class Currency(NamedTuple):
    scale: int = CENTS
    point: str = "."

    @classmethod
    def of(cls, one: str) -> Self:
        """From the server's spelling of the amount 1."""
        found = re.search(r"1(\D)(0+)", one)
        return cls(len(found[2]), found[1]) if found else cls(0)

    def source_type(self, type_: str) -> str:
        is_scaled = self.scale != CENTS and _TYPE.fullmatch(type_)
        return type_.replace("money", f"money({self.scale})") if is_scaled else type_

    def column_type(self, source_type: str) -> str:
        """Another server's money is a number here, unless it has as many decimals."""
        if not (found := _TYPE.fullmatch(source_type)):
            return source_type
        scale = int(found[1] or CENTS)
        return ("money" if scale == self.scale else f"numeric({DIGITS},{scale})") + (found[2] or "")

    def as_input(self, texts: pa.Array) -> pa.Array:
        """For a session to read. It passes over separators of thousands, so that 12,50 would be 1250."""
        is_unclear = pc.match_substring_regex(texts, r",(\d{0,2}(\D|$)|\d{4})|\..*[.,]")
        if self.scale != CENTS:
            texts = pc.replace_substring_regex(texts, r"[$,]|\.0*\s*$", "")
            if not self.scale:
                is_unclear = pc.or_(is_unclear, pc.match_substring(texts, "."))
            texts = pc.replace_substring(texts, ".", self.point)
        return pc.if_else(is_unclear, "unclear", texts)


def scale_of(source_type: str) -> int | None:
    """Only of money that travels as decimals."""
    found = _TYPE.fullmatch(source_type)
    return int(found[1]) if found and found[1] else None


def numerals(texts: pa.Array, scale: int) -> pa.Array:
    """Of amounts in any locale. Each spells out all its decimals, and has a minus or brackets for a debt."""
    digits = pc.replace_substring_regex(texts, r"[^0-9]", "")
    if scale:
        digits = pc.replace_substring_regex(digits, rf"(\d{{{scale}}})$", r".\1")
    signs = pc.if_else(pc.match_substring_regex(texts, "[-(\N{MINUS SIGN}]"), "-", "")
    return pc.binary_join_element_wise(signs, digits, "")


def without_dollars(texts: pa.Array) -> pa.Array:
    """For a column of numbers."""
    if b"$" not in bytes(content(texts)):
        return texts
    bare = pc.replace_substring_regex(texts, "[$,]", "")
    return pc.if_else(pc.match_substring_regex(texts, _AS_IN_C), bare, texts)
