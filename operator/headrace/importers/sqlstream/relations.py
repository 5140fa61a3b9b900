"""Stages before they have names, and what is known of their records.

A view may be read by several queries, and a change of ROWTIME copies the stages before it. So stages are
first immutable nodes that point to their inputs, and only those that a sink reaches get a name.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from headrace.api.model import Json
from headrace.api.pipeline import UNSUPPORTED
from headrace.importers.draft import gap_config
from headrace.translate.sqlstream.tree import Type

# In a query, these stand for the names of the stage's inputs. No script holds a NUL.
INPUTS = ("\0a", "\0b")


@dataclass(frozen=True, eq=False)
class Node:
    title: str
    type: str
    config: dict[str, Json] = field(default_factory=dict)
    inputs: tuple[Node, ...] = ()
    description: str | None = None
    uses_time: bool = False
    # The statements that it comes of.
    parts: tuple[object, ...] = ()

    def upstream(self) -> Iterator[Node]:
        """Each once, after its inputs, and this one last."""
        seen: set[Node] = set()

        def visit(node: Node) -> Iterator[Node]:
            if node not in seen:
                seen.add(node)
                for each in node.inputs:
                    yield from visit(each)
                yield node

        return visit(self)


def gap(title: str, reason: str, original: Json, *inputs: Node) -> Node:
    return Node(title, UNSUPPORTED, gap_config(reason, original), inputs)


@dataclass(frozen=True)
class Column:
    name: str
    type: Type | None = None
    # The same value as SQL on the origin's record, if there is such SQL.
    at_origin: str | None = None
    # Whether `*` leaves it out.
    is_hidden: bool = False


@dataclass(frozen=True)
class Relation:
    node: Node
    columns: tuple[Column, ...] = ()
    # Whether it may have other columns: those of a gap are not known.
    is_open: bool = False
    # ROWTIME less `_hr_time`, in microseconds. None if that is not the same for all records.
    shift: int | None = 0
    # For a table: where a lookup stage finds it. Its node is then not used.
    lookup: dict[str, Json] | None = None
