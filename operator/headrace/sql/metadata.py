"""The names of record metadata: reserved columns that expressions read, and that are written on request."""

import json
from collections.abc import Sequence
from typing import Literal, get_args

from headrace.api.plan import PlannedStage

MetadataField = Literal[
    "_hr_source",
    "_hr_table",
    "_hr_op",
    "_hr_time",
    "_hr_position",
    "_hr_committed_at",
    "_hr_unchanged",
    "_hr_run",
]
METADATA_FIELDS: frozenset[str] = frozenset(get_args(MetadataField))
SOURCE, TABLE, OP, TIME = "_hr_source", "_hr_table", "_hr_op", "_hr_time"
POSITION, COMMITTED_AT, UNCHANGED = "_hr_position", "_hr_committed_at", "_hr_unchanged"
# The engine gives it to each stage that names it, and to no other.
RUN = "_hr_run"


def metadata_asked(destination: object) -> Sequence[str]:
    """What a destination's options ask for, if it has `includeMetadata`."""
    return getattr(destination, "include_metadata", ())


def names_run(stage: PlannedStage) -> bool:
    return RUN in json.dumps([stage.config, stage.preconditions, stage.required_fields]).lower()


def is_of_metadata(expression: str) -> bool:
    """Whether it reads metadata and nothing else, so that it has a value for a delete too."""
    from headrace.sql.expressions import referenced_fields

    names = {name.lower() for name in referenced_fields(expression)}
    return bool(names) and names <= METADATA_FIELDS
