"""Goes once `verify` imports this from its new place."""

from headrace.stages.database.read.source import TableSource

__all__ = ["TableSource"]
