"""Counts the expressions of an export that the language's translator takes, whatever becomes of the stage."""

from collections.abc import Iterator, Sequence

from headrace.api.model import Json
from headrace.importers.draft import Source
from headrace.importers.streamsets.catalogue import SCRIPTS
from headrace.importers.streamsets.export import Export
from headrace.importers.streamsets.parameters import ELSEWHERE, OF_PIPELINE
from headrace.translate import GapError
from headrace.translate.streamsets.scope import Scope
from headrace.translate.streamsets.translation import translate_text
from headrace.translate.streamsets.values import Value

_OF_PLACE = (*ELSEWHERE, *OF_PIPELINE, "f:name", "f:value")


class _Anywhere(Scope):
    """Has each name that some place has."""

    def attribute(self, name: str) -> Value:
        return Value("header", "text")

    def call(self, function: str, arguments: Sequence[Value]) -> Value | None:
        return Value("given", "field") if function in _OF_PLACE else None


def count_expressions(export: Export, source: Source) -> None:
    for node in export.all_nodes():
        for text in () if node.kind in SCRIPTS else _expressions(node.options):
            try:
                is_translated = bool(translate_text(text, _Anywhere()))
            except GapError:
                is_translated = False
            source.count("expressions", is_translated)
            if "record:" in text:
                source.count("expressions that read a record", is_translated)


def _expressions(value: Json) -> Iterator[str]:
    if isinstance(value, str) and "${" in value:
        yield value
    for each in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _expressions(each)
