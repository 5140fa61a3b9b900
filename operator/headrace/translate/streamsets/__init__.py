"""Translates StreamSets' expression language to SQL, or refuses by name what it cannot translate."""

from headrace.translate.java import UntranslatableError
from headrace.translate.streamsets.translation import is_expression, translate_predicate

__all__ = ["UntranslatableError", "is_expression", "translate_predicate"]
