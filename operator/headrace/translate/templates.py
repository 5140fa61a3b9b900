"""Tables of the functions that are translated by filling in SQL.

A row such as `"substring(ti)t": "substr({0}, {1} + 1)"` has a letter for each argument, and one for the
result. A language says how its operands are coerced to each letter, and may add letters of its own:

    t  text       i  integer      n  number                b  boolean
    d  date       s  timestamp    r  regular expression    $  the replacement for one

A function is found by its name and its number of arguments, so one name can have several rows.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Template:
    sql: str
    takes: str
    gives: str

    def filled(self, arguments: Sequence[T], coercions: Mapping[str, Callable[[T], str]]) -> str:
        pairs = zip(self.takes, arguments, strict=True)
        return self.sql.format(*(coercions[letter](argument) for letter, argument in pairs))


def templates(rows: Mapping[str, str]) -> dict[tuple[str, int], Template]:
    table = {}
    for signature, sql in rows.items():
        name, _, letters = signature.partition("(")
        takes, _, gives = letters.partition(")")
        table[name, len(takes)] = Template(sql, takes, gives)
    return table
