"""Keeps hidden values out of the names of sources, which hold them where a folder is named `field=value`."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from urllib.parse import quote, unquote

import pyarrow as pa
import pyarrow.compute as pc

from headrace.api.plan import PlannedStage
from headrace.plugin.batch import SOURCE, Batch, with_fields
from headrace.plugin.mask_steps import UNMASKED
from headrace.sql import literal
from headrace.sql.expressions import Node, parse, referenced_fields, render
from headrace.sql.fields import FieldSet
from headrace.sql.queries.syntax import rewritten
from headrace.sql.steps import Assign, Failure, Project, Step

CONCEALED = "***"
_FOLDER = re.compile(r"([^/=\n]*[^/=\s<>!]=)[^/\n]*(?=/)")
_QUOTED_FILE = re.compile(r"'[^']*(/[^']*|\.\w+)'")
_SHOWN = "_hr_shown_source"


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
        return _renamed(batch, self.shown, only_folders=not self._is_hidden_whole) if self._hidden else batch

    def _folder(self, found: re.Match[str]) -> str:
        # In a message, other words may stand before the folder's name.
        before = unquote(found[1][:-1])
        keys = (before[each.end() :] for each in re.finditer(r"""^|[\s'"]""", before))
        return (
            found[1] + CONCEALED if self._in_doubt() or any(key in self._hidden for key in keys) else found[0]
        )


def concealed_batch(stage: PlannedStage, batch: Batch) -> Batch:
    """For a stage that works on whole batches, and may make a field from `_hr_source`."""
    if not stage.hidden_folders:
        return batch
    pattern = re.compile(_folder_pattern(stage))
    return _renamed(batch, lambda name: pattern.sub(rf"\1{CONCEALED}", name), only_folders=True)


def concealed_steps(stage: PlannedStage, steps: Iterable[Step]) -> Iterator[Step]:
    """What they make from `_hr_source` lacks the hidden values. Conditions still see the real name."""
    if not stage.hidden_folders:
        yield from steps
        return
    shown = rf"regexp_replace({SOURCE}, {literal(_folder_pattern(stage))}, '\1{CONCEALED}', 'g')"

    def is_at_stake(name: str, read: Iterable[str]) -> bool:
        is_spared = name.lower() in (SOURCE, *stage.sees_folders) or name.startswith(UNMASKED)
        return not is_spared and SOURCE in map(str.lower, read)

    def concealing(node: Node) -> Node | None:
        return parse(shown) if [each.lower() for each in node.get("column_names", ())] == [SOURCE] else None

    for step in steps:
        if isinstance(step, Assign) and is_at_stake(step.name, referenced_fields(step.sql)):
            yield replace(step, sql=render(rewritten(parse(step.sql), concealing)))
        elif isinstance(step, Project) and any(is_at_stake(new, [old]) for new, old in step.fields):
            yield Assign(_SHOWN, shown, Failure.of_expression(SOURCE))
            yield Project(
                tuple((new, _SHOWN if is_at_stake(new, [old]) else old) for new, old in step.fields)
            )
        else:
            yield step


def _folder_pattern(stage: PlannedStage) -> str:
    """For both Python and DuckDB."""
    spellings = sorted({each for name in stage.hidden_folders for each in (name, quote(name, safe=""))})
    return f"(?i)((?:^|/)(?:{'|'.join(map(re.escape, spellings))})=)[^/]*"


def _renamed(batch: Batch, shown: Callable[[str], str], *, only_folders: bool) -> Batch:
    if SOURCE not in batch.column_names or not batch.num_rows:
        return batch
    column = batch[SOURCE]
    is_coded = pa.types.is_dictionary(column.type)
    texts = pa.chunked_array([each.dictionary for each in column.chunks]) if is_coded else column
    texts = texts.cast(pa.string())
    if only_folders and not pc.any(pc.match_substring(texts, "=")).as_py():
        return batch
    names = pc.unique(texts).drop_null()
    new = pa.array(map(shown, names.to_pylist()), pa.string())
    return with_fields(batch, {SOURCE: new.take(pc.index_in(column.cast(pa.string()), names))})
