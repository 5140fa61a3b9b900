"""Expressions as DuckDB's SQL."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from headrace.sql import literal
from headrace.sql.times import TIME
from headrace.translate import GapError
from headrace.translate.sqlstream import functions
from headrace.translate.sqlstream.tree import (
    ROWTIME,
    UNITS,
    Call,
    Cast,
    Expr,
    Form,
    Interval,
    Name,
    Text,
    Window,
    interval_sql,
    quoted,
)

_AGGREGATES = ("COUNT", "SUM", "AVG", "MIN", "MAX", "STDDEV_POP", "STDDEV_SAMP", "VAR_POP", "VAR_SAMP")
_BY_ORDER = ("FIRST_VALUE", "LAST_VALUE")
_EPOCHS = [Form("TIMESTAMP {}", (Text(f"1970-01-01 00:00:00{rest}"),)) for rest in ("", ".0", ".000")]


def bare(value: Expr) -> Expr:
    match value:
        case Form("({})", (inner,)) | Call("MONOTONIC", (inner,)):
            return bare(inner)
    return value


def is_rowtime(value: Expr) -> bool:
    return isinstance(name := bare(value), Name) and name.parts[-1] == ROWTIME


def bucket(value: Expr) -> tuple[int, str | None] | None:
    """The size of the windows that it puts ROWTIME into, and which of their bounds its value is."""
    match bare(value):
        case Call("FLOOR" | "CEIL" | "CEILING" as name, (time,), unit) if is_rowtime(time) and unit in UNITS:
            return UNITS[unit or ""], "window_start" if name == "FLOOR" else "window_end"
        case Call("STEP", (time, Interval(size))) if is_rowtime(time) and size > 0:
            return size, "window_start"
        # The older way: FLOOR((ROWTIME - TIMESTAMP '1970-01-01 00:00:00') SECOND / 10 TO SECOND).
        case Call("FLOOR", (inner,), unit) if unit in UNITS:
            match bare(inner):
                case Form("{} // {}", (Call("ELAPSED", (time, epoch)), Form(count))):
                    if is_rowtime(time) and epoch in _EPOCHS and count.isdecimal() and 0 < len(count) < 9:
                        return (size, None) if (size := int(count) * UNITS[unit or ""]) else None
    return None


@dataclass
class Renderer:
    column: Callable[[Name], str]
    note: Callable[[str], None]
    windows: Mapping[str, Window] = field(default_factory=dict)
    # In what a GROUP BY gives: the size of its windows, and the SQL of its other keys.
    size: int | None = None
    keys: tuple[str, ...] = ()

    def sql(self, value: Expr) -> str:
        """Raises GapError."""
        if self.size and (grouped := self._grouped(value)):
            return grouped
        match value:
            case Name():
                return self.column(value)
            case Text(text):
                return literal(text)
            case Interval(length):
                return interval_sql(length)
            case Form(template, args):
                return template.format(*map(self.sql, args))
            case Cast():
                return self._cast(value)
        if value.name in (*_AGGREGATES, *_BY_ORDER, "LAG"):
            return self._aggregate(value)
        if value.over or value.is_distinct or value.where:
            raise GapError(f"the function {value.name} is not translated")
        return functions.scalar(value, list(map(self.sql, value.args)), self.note)

    def _cast(self, cast: Cast) -> str:
        match bare(cast.value):
            case Call("ELAPSED", (end, start), unit) if "INT" in cast.type.name:
                return functions.cast(f"date_sub('{unit}', {self.sql(start)}, {self.sql(end)})", cast.type)
        return functions.cast(self.sql(cast.value), cast.type)

    def _grouped(self, value: Expr) -> str | None:
        if is_rowtime(value):
            return "window_end"
        if not (found := bucket(value)):
            return None
        if found[0] == self.size and found[1]:
            return found[1]
        plain = replace(self, size=None).sql(value)
        return plain if plain in self.keys else None

    def _aggregate(self, call: Call) -> str:
        inner = replace(self, size=None)
        args = "DISTINCT " * call.is_distinct + (", ".join(map(inner.sql, call.args)) or "*")
        tests = [inner.sql(call.where)] if call.where else []
        if call.name == "AVG":
            self.note("AVG keeps the fraction, also of integers, until it is cast")
        if call.over is None and call.name in _BY_ORDER:
            tests += [f"({args}) IS NOT NULL"] * call.ignores_nulls
            text = f"{call.name.split('_')[0].lower()}({args} ORDER BY {TIME})"
        else:
            text = f"{call.name.lower()}({args}{' IGNORE NULLS' * call.ignores_nulls})"
        text += f" FILTER ({' AND '.join(f'({each})' for each in tests)})" if tests else ""
        if call.over is None and (call.name == "LAG" or not self.size):
            raise GapError(f"{call.name} needs OVER, or a GROUP BY with FLOOR or STEP of ROWTIME")
        return f"{text} OVER {self._over(call.over, call.name)}" if call.over else text

    def _over(self, window: Window, function: str) -> str:
        if self.size:
            raise GapError("OVER beside GROUP BY is not translated; put the groups into a view of their own")
        whole = self.completed(window)
        if function == "LAG" and whole.frame:
            self.note("LAG looks back by rows, also beyond its window's frame")
        return quoted(window.base) if window.base and window == Window(window.base) else self.window(whole)

    def completed(self, window: Window) -> Window:
        if window.base is None:
            return window
        if window.base not in self.windows:
            raise GapError(f"there is no window {window.base}")
        others = {name: each for name, each in self.windows.items() if name != window.base}
        base = replace(self, windows=others).completed(self.windows[window.base])
        return Window(
            None, window.partition or base.partition, window.order or base.order, window.frame or base.frame
        )

    def window(self, window: Window) -> str:
        window = self.completed(window)
        if not all(map(is_rowtime, window.order)):
            raise GapError(
                "a window is translated only in the order of ROWTIME; aggregate has Hopping windows"
            )
        parts = [f"PARTITION BY {', '.join(map(self.sql, window.partition))}"] if window.partition else []
        parts.append(f"ORDER BY {TIME}")
        if window.frame:
            kind, start, end = window.frame
            spell = interval_sql if kind == "RANGE" else str
            first = f"{'UNBOUNDED' if start is None else spell(start)} PRECEDING"
            parts.append(f"{kind} BETWEEN {first} AND {spell(end)} PRECEDING" if end else f"{kind} {first}")
            if kind == "RANGE":
                self.note(
                    "RANGE follows standard SQL: it includes a row that is exactly that old, "
                    "and later rows with the same ROWTIME"
                )
        return f"({' '.join(parts)})"
