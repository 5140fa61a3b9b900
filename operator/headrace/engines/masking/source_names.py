"""Keeps hidden values out of the names of sources, which hold them where a folder is named `field=value`."""

import re
from collections.abc import Callable, Iterable
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc

from headrace.api.plan import PlannedStage
from headrace.plugin.batch import SOURCE, Batch, with_fields
from headrace.sql.fields import FieldSet

CONCEALED = "***"
_FOLDER = re.compile(r"([^/=\n]*[^/=\s<>!]=)[^/\n]*(?=/)")
_QUOTED_FILE = re.compile(r"'[^']*(/[^']*|\.\w+)'")


class SourceNames:
    def __init__(self, stages: Iterable[PlannedStage], in_doubt: Callable[[], bool] = bool) -> None:
        """While `in_doubt`, any folder may give a field that is meant to be hidden."""
        self._in_doubt = in_doubt
        self._hidden = FieldSet()
        # A hidden field is computed from the name, and any part of it may be the value.
        self._is_hidden_whole = False
        for stage in stages:
            self._hidden |= FieldSet.load([] if stage.inputs else stage.covered)
            self._is_hidden_whole |= SOURCE in stage.covered

    def shown(self, source: str) -> str:
        return CONCEALED if self._is_hidden_whole else self.in_message(source)

    def in_message(self, message: str) -> str:
        if self._is_hidden_whole:
            message = _QUOTED_FILE.sub(f"'{CONCEALED}'", message)
        return _FOLDER.sub(self._folder, message) if self._hidden else message

    def in_batch(self, batch: Batch) -> Batch:
        if not self._hidden or SOURCE not in batch.column_names or not batch.num_rows:
            return batch
        column = batch[SOURCE]
        is_coded = pa.types.is_dictionary(column.type)
        texts = pa.chunked_array([each.dictionary for each in column.chunks]) if is_coded else column
        texts = texts.cast(pa.string())
        if not (self._is_hidden_whole or pc.any(pc.match_substring(texts, "=")).as_py()):
            return batch
        names = pc.unique(texts).drop_null()
        shown = pa.array(map(self.shown, names.to_pylist()), pa.string())
        return with_fields(batch, {SOURCE: shown.take(pc.index_in(column.cast(pa.string()), names))})

    def _folder(self, found: re.Match[str]) -> str:
        # In a message, other words may stand before the folder's name.
        before = unquote(found[1][:-1])
        keys = (before[each.end() :] for each in re.finditer(r"""^|[\s'"]""", before))
        return (
            found[1] + CONCEALED if self._in_doubt() or any(key in self._hidden for key in keys) else found[0]
        )
