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
        ColumnFlow,
        ConnectionConfig,
        Dataset,
        DestinationConfig,
        Options,
        OriginConfig,
    )
    from headrace.plugin.context import Context
    from headrace.plugin.destination import Destination
    from headrace.plugin.origin import Emission, Origin, Position
    from headrace.sql.functions import sql_function
else:

    def __getattr__(name: str) -> object:
        for home in _HOMES if name in __all__ else ():
            if name in vars(module := import_module(f"headrace.{home}")):
                return getattr(module, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


# Those that import Arrow come last.
_HOMES = (
    "api.errors",
    "sql.functions",
    "plugin.config",
    "plugin.context",
    "plugin.destination",
    "plugin.code.roles",
    "plugin.code.config",
    "plugin.code.emitters",
    "plugin.batch",
    "plugin.origin",
)

__all__ = [
    "Aggregator",
    "Batch",
    "BatchEmitter",
    "BatchTransform",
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
    "Joiner",
    "Options",
    "Origin",
    "OriginConfig",
    "Position",
    "Record",
    "Reducer",
    "Rejected",
    "StageError",
    "Transform",
    "Unparsed",
    "sql_function",
    "without_metadata",
]
