"""The stages that write a foreign stream or table."""

from headrace.api.model import Json
from headrace.importers.sqlstream.foreign import Foreign
from headrace.importers.sqlstream.relations import INPUTS, Node, Relation
from headrace.importers.sqlstream.scope import rowtime
from headrace.translate import GapError
from headrace.translate.sqlstream.tree import ROWTIME


def sink(foreign: Foreign, feeds: list[Relation], *, has_rowtime: bool) -> Node:
    """`has_rowtime`: it declares a column of that name."""
    if foreign.kind == "database":
        type_, connection, name = foreign.table()
        config: dict[str, Json] = {"connection": connection, "table": name, "mode": "Append"}
    else:
        type_, config = foreign.kind, _formatted(foreign)
        has_rowtime |= foreign.flag("FORMATTER_INCLUDE_ROWTIME", default=True)
    foreign.finish()
    inputs = tuple(_with_rowtime(each) if has_rowtime else each.node for each in feeds)
    return Node(foreign.name, f"{type_}.write", config, inputs)


def _formatted(foreign: Foreign) -> dict[str, Json]:
    format_ = foreign.need("FORMATTER").upper()
    foreign.only("CHARACTER_ENCODING", "UTF-8", "UTF8")
    foreign.only("ROW_SEPARATOR", "\n", r"\N")
    if (foreign.kind, format_) == ("kafka", "JSON"):
        return foreign.topic()
    if (foreign.kind, format_) == ("files", "JSON"):
        return foreign.folder()
    if (foreign.kind, format_) != ("files", "CSV"):
        raise GapError(f"writing {format_} to {foreign.kind} is not translated")
    foreign.only("QUOTE_CHARACTER", '"')
    layout = {"format": "csv", "delimiter": foreign.delimiter(), "header": foreign.flag("WRITE_HEADER")}
    return foreign.folder() | layout


def _with_rowtime(feed: Relation) -> Node:
    query = f"SELECT {rowtime(feed.shift)} AS {ROWTIME}, * FROM {INPUTS[0]}"
    return Node(f"{feed.node.title} timed", "sql", {"query": query}, (feed.node,), uses_time=True)
