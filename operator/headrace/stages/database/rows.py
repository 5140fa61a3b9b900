"""Goes once `verify` imports this from its new place."""

from headrace.stages.database.write.rows import keys_to_match

__all__ = ["keys_to_match"]
