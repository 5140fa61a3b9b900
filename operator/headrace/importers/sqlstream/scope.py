"""The columns that one SELECT can name."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from headrace.api.wording import did_you_mean
from headrace.importers.names import unused
from headrace.importers.sqlstream.relations import Column, Relation
from headrace.sql.times import TIME
from headrace.translate import GapError
from headrace.translate.sqlstream.tree import ROWTIME, From, Name, interval_sql


@dataclass(eq=False)
class Side:
    """One entry of FROM."""

    alias: str
    relation: Relation
    clause: From
    # Whether a join or a lookup brings its columns in, under new names.
    is_joined: bool = False
    # For each such column that is used, its field.
    fields: dict[str, str] = field(default_factory=dict)

    def find(self, name: str) -> Column | None:
        alike = [each for each in self.relation.columns if each.name.upper() == name.upper()]
        return alike[0] if alike else None


@dataclass
class Scope:
    sides: list[Side]

    def resolve(self, name: Name) -> tuple[Side, Column]:
        """ROWTIME is a column of that name, though no side lists it."""
        last, sides = name.parts[-1], self._sides(name)
        if last == ROWTIME:
            return sides[0], Column(ROWTIME)
        found = [(side, column) for side in sides if (column := side.find(last))]
        found = found or [(side, Column(last)) for side in sides if side.relation.is_open]
        if not found:
            known = [each.name for side in sides for each in side.relation.columns]
            raise GapError(f"there is no column {last}{did_you_mean(last, known)}")
        if len(found) > 1 and not all(last in side.clause.using for side, _ in found[1:]):
            raise GapError(f"the column {last} may be of {found[0][0].alias} or of {found[1][0].alias}")
        if len(found) > 1 and any(side.clause.join in ("RIGHT", "FULL") for side, _ in found):
            raise GapError(f"in an outer join with USING, say which side's {last} is meant")
        return found[0]

    def field(self, side: Side, column: str) -> str:
        """Its name in the records that the SELECT reads."""
        if side.is_joined and column not in side.fields:
            taken = {name.lower() for each in self.sides for name in _fields(each)}
            side.fields[column] = unused(f"{side.alias}_{column}".lower(), taken, "_")
        return side.fields.get(column, column)

    def expand(self, star: Name) -> Iterator[Name]:
        """A star stays for the columns that are not known."""
        for side in self._sides(star):
            if side.clause.using and len(star.parts) == 1:
                raise GapError("* in a join with USING is not translated; name the columns")
            if side.relation.is_open and len(self.sides) > 1:
                raise GapError(f"* needs the columns of {side.alias}, which are not known")
            names = (
                ["*"] if side.relation.is_open else [c.name for c in side.relation.columns if not c.is_hidden]
            )
            yield from (Name((side.alias, name)) for name in names)

    @property
    def shift(self) -> int | None:
        return self.sides[0].relation.shift

    def _sides(self, name: Name) -> list[Side]:
        if len(name.parts) == 1:
            return self.sides
        found = [each for each in self.sides if each.alias.upper() == name.parts[-2].upper()]
        if len(found) != 1:
            raise GapError(f"FROM has {len(found) or 'no'} entries named {name.parts[-2]}")
        return found


def _fields(side: Side) -> list[str]:
    return list(side.fields.values()) if side.is_joined else [each.name for each in side.relation.columns]


def rowtime(shift: int | None, prefix: str = "") -> str:
    if shift is None:
        raise GapError("ROWTIME is not translated after a union of windowed results and other records")
    # A ROWTIME has no zone.
    time = f"{prefix}{TIME}::TIMESTAMP"
    return f"({time} + {interval_sql(shift)})" if shift else time
