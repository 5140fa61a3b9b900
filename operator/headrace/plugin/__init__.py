"""What a stage type is made of. Built-in stages use nothing but these protocols.

A plugin imports what it needs from here. Each name is loaded on first use, since the operator needs no Arrow.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from headrace.api.errors import StageError
    from headrace.plugin.batch import Batch, Rejected, Unparsed, without_metadata
    from headrace.plugin.code.config import CodeConfig
    from headrace.plugin.code.emitters import BatchEmitter, Emitter, Record
    from headrace.plugin.code.roles import Aggregator, BatchTransform, Joiner, Reducer, Transform
    from headrace.plugin.config import (
        Column,
        ConnectionConfig,
        Dataset,
        DestinationConfig,
        Expression,
        FieldName,
        Options,
        OriginConfig,
        ProcessorConfig,
        SqlType,
        StepsConfig,
        WindowedConfig,
    )
    from headrace.plugin.context import Context
    from headrace.plugin.contract import Layout, Scan, Write
    from headrace.plugin.destination import Destination
    from headrace.plugin.origin import Emission, Origin, Position
    from headrace.plugin.processor import BatchProcessor, Output, Processor
    from headrace.plugin.tables import Fields
    from headrace.sql import identifier, literal, relational
    from headrace.sql.flow import ColumnFlow
    from headrace.sql.functions import sql_function
    from headrace.sql.steps import Assign, Attempt, Branch, Failure, Keep, Project, Require, Step
    from headrace.stages.python.lookups import LookupSource
else:

    def __getattr__(name: str) -> object:
        for home in _HOMES if name in __all__ else ():
            if name in vars(module := import_module(f"headrace.{home}")):
                return getattr(module, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


# Those that import Arrow come last.
_HOMES = (
    "api.errors",
    "sql",
    "sql.functions",
    "sql.steps",
    "sql.flow",
    "plugin.contract",
    "plugin.config",
    "plugin.tables",
    "plugin.processor",
    "plugin.context",
    "plugin.destination",
    "plugin.code.roles",
    "plugin.code.config",
    "stages.python.lookups",
    "plugin.code.emitters",
    "plugin.batch",
    "plugin.origin",
)

__all__ = [
    "Aggregator",
    "Assign",
    "Attempt",
    "Batch",
    "BatchEmitter",
    "BatchProcessor",
    "BatchTransform",
    "Branch",
    "CodeConfig",
    "Column",
    "ColumnFlow",
    "ConnectionConfig",
    "Context",
    "Dataset",
    "Destination",
    "DestinationConfig",
    "Emission",
    "Emitter",
    "Expression",
    "Failure",
    "FieldName",
    "Fields",
    "Joiner",
    "Keep",
    "Layout",
    "LookupSource",
    "Options",
    "Origin",
    "OriginConfig",
    "Output",
    "Position",
    "Processor",
    "ProcessorConfig",
    "Project",
    "Record",
    "Reducer",
    "Rejected",
    "Require",
    "Scan",
    "SqlType",
    "StageError",
    "Step",
    "StepsConfig",
    "Transform",
    "Unparsed",
    "WindowedConfig",
    "Write",
    "identifier",
    "literal",
    "relational",
    "sql_function",
    "without_metadata",
]
