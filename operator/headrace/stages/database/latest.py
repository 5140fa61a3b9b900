"""Reduces staged changes to the last for each key, in SQL that any of the databases can run.

Changes are staged unreduced, so that a refused one does not hide a good one before it. Besides its
fields, a staging table has SEQUENCE, REMOVES, and a flag for each field that the log ever left out.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from headrace.sql.metadata import UNCHANGED

SEQUENCE = "_hr_sequence"
REMOVES = "_hr_removes"


def absent_flag(position: int) -> str:
    """The column that is true where the field at this position was left out, and otherwise NULL."""
    return f"_hr_absent_{position}"


@dataclass(frozen=True)
class Staged:
    quote: Callable[[str], str]
    # A quoted table, or a query in brackets.
    rows: str
    columns: Sequence[str]
    keys: Sequence[str]
    absent: Sequence[str] = ()

    def same_key(self, left: str, right: str) -> str:
        return " AND ".join(f"{left}.{key} = {right}.{key}" for key in map(self.quote, self.keys))

    def last(self, among: str = "TRUE") -> str:
        """A subquery: for each key, the last of its changes that meet a condition."""
        keys, order = ", ".join(map(self.quote, self.keys)), self.quote(SEQUENCE)
        rank = f"row_number() OVER (PARTITION BY {keys} ORDER BY {order} DESC) AS hr_rank"
        ranked = f"SELECT s.*, {rank} FROM {self.rows} s WHERE {among}"
        return f"(SELECT * FROM ({ranked}) r WHERE hr_rank = 1)"

    def surviving(self, target: str, *, soft: bool) -> str:
        """A query for the rows to upsert, once hard deletes are done. With `soft`, deleted rows too.

        A field that was left out has the last value staged for it, or else the one in the target. With
        neither, the row waits: an origin leaves a value out only if a later change replaces the row.
        """
        removes = self.quote(REMOVES)
        among = f"{removes} IS NULL" if soft else "TRUE"
        values, joins, tests = [], [], [f"c.{removes} IS NULL"]
        for position, name in enumerate(self.columns):
            column, known = self.quote(name), f"k{position}"
            if name in self.absent:
                has_it = f"{among} AND {self.quote(absent_flag(position))} IS NULL"
                joins.append(f"LEFT JOIN {self.last(has_it)} {known} ON {self.same_key(known, 'c')}")
                value = f"CASE WHEN {known}.hr_rank = 1 THEN {known}.{column} ELSE t.{column} END"
                if UNCHANGED not in map(str.lower, self.columns):
                    is_staged = f"{known}.hr_rank = 1 AND {known}.{removes} IS NULL"
                    tests.append(f"({is_staged} OR t.{self.quote(self.keys[0])} IS NOT NULL)")
            else:
                value = f"c.{column}"
            values.append(f"{value} AS {column}")
        if joins:
            joins.append(f"LEFT JOIN {target} t ON {self.same_key('t', 'c')}")
        rows = f"{self.last(among)} c {' '.join(joins)}"
        return f"SELECT {', '.join(values)} FROM {rows} WHERE {' AND '.join(tests)}"
