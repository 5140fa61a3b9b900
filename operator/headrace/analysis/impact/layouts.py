"""Judges a change in how a dataset is stored by whether each of its readers can follow.

`mismatches` compares one writer's layout with one reader's. Only a mismatch that is new counts, since a
reader may leave some of a folder's files alone on purpose.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import NamedTuple

from headrace.analysis.discovery import Access, names
from headrace.analysis.discovery.addresses import locate
from headrace.analysis.impact.column_order import Order, Orders, keeps_positions
from headrace.analysis.impact.findings import EARLIER_DATA, Affected, Finding, change_name, merged
from headrace.analysis.impact.rereading import keeps_earlier, reads_again
from headrace.analysis.lineage import Deployment, Lineage
from headrace.plugin.config import Dataset
from headrace.plugin.contract import Layout
from headrace.stages.storage.partitions import key_of
from headrace.stages.storage.paths import format_of

# Those that a reader tells apart by itself.
_USUAL_DELIMITERS = ",;\t|"
_UNMATCHED = "path"


class Mismatch(NamedTuple):
    aspect: str
    # What the reader expects, such as `expects a header`.
    how: str
    is_sure: bool = True


class _Pair(NamedTuple):
    """One stage writes a System, and another reads it."""

    system: str
    writer: Access
    reader: Access

    def takes_the_place_of(self, other: "_Pair") -> bool:
        is_same_writer = (self.writer.job, self.writer.stage) == (other.writer.job, other.writer.stage)
        return self.reader.job == other.reader.job and (self.system == other.system or is_same_writer)


@dataclass(frozen=True)
class _Side:
    """The Jobs before a change, or after it."""

    deployments: Mapping[str, Deployment]
    lineage: Lineage

    @cached_property
    def pairs(self) -> dict[tuple[str | None, ...], _Pair]:
        flow = self.lineage.flow
        return {
            (reader.job, reader.stage, writer.job, writer.stage, writer.dataset.table): _Pair(
                system, writer, reader
            )
            for system, readers in flow.readers.items()
            for reader in readers
            for writer in flow.writers.get(system, ())
            if reader.dataset.layout and writer.dataset.layout and writer.job in self.deployments
        }

    def order(self, pair: _Pair) -> Order | None:
        """None unless the reader goes by position."""
        reader, writer = pair.reader.dataset.layout, pair.writer.dataset.layout
        if reader and writer and reader.header is False and writer.header is not None:
            return Orders(self.deployments, self.lineage).written_by(pair.writer)
        return None


def layout_findings(
    before: Mapping[str, Deployment], after: Mapping[str, Deployment], lineages: tuple[Lineage, Lineage]
) -> list[Finding]:
    old, new = _Side(before, lineages[0]), _Side(after, lineages[1])
    ended = [pair for key, pair in old.pairs.items() if key not in new.pairs]
    found: list[Finding] = []
    for key, pair in new.pairs.items():
        was = old.pairs.get(key) or next((each for each in ended if pair.takes_the_place_of(each)), None)
        found += _judged(was, pair, old, new)
    return merged(found)


def _judged(was: _Pair | None, now: _Pair, old: _Side, new: _Side) -> Iterator[Finding]:
    writer, reader = now.writer.dataset, now.reader.dataset
    if was is None:
        is_read = any(each.job == now.reader.job for each in old.lineage.flow.readers.get(now.system, ()))
        is_new_writer = now.writer not in old.lineage.flow.writers.get(now.system, ())
        for each in mismatches(writer, reader):
            if each.aspect != _UNMATCHED:
                yield _finding(each, now, new, is_writers=is_read and is_new_writer)
        return
    known = mismatches(was.writer.dataset, was.reader.dataset)
    if _is_unread(known) and _is_unread(mismatches(writer, reader)):
        return
    is_changed = _stored(was.writer.dataset) != _stored(writer)
    moved = _moved_columns(old.order(was), new.order(now), was, now) or _untraced(was, now, old, new)
    fresh = [
        each for each in mismatches(writer, reader) if each not in known or (is_changed and not each.is_sure)
    ]
    for each in fresh or moved:
        yield _finding(each, now, new, is_writers=is_changed or not fresh)
    for each in () if fresh or moved else _in_earlier_files(was, now, old, new):
        if reads_again(now.reader, new.deployments):
            yield _finding(each, now, new, is_earlier=True)
        elif each.aspect == "format":
            # It opens an old file that it has yet to read, or whose time has changed, as in a copied volume.
            how = f"{each.how}, and may have to open the earlier files. Give its path the new ending"
            yield _finding(Mismatch(each.aspect, how, is_sure=False), now, new)


def _in_earlier_files(was: _Pair, now: _Pair, old: _Side, new: _Side) -> list[Mismatch]:
    """What goes wrong for a reader that meets the old files beside the new ones."""
    written, reader = was.writer.dataset, now.reader.dataset
    found, known = mismatches(written, reader), mismatches(written, was.reader.dataset)
    was_kept = keeps_earlier(was.writer, old.deployments)
    is_kept = keeps_earlier(now.writer, new.deployments)
    if written.id != now.writer.dataset.id:
        if _is_unread(found) or not f"{written.id}/".startswith(f"{reader.id}/"):
            return []
        if not (was_kept and is_kept):
            return [Mismatch("earlier", "would read the files in the old folder too, which nothing replaces")]
    elif not (was_kept and is_kept):
        return []
    is_changed = _stored(written) != _stored(now.writer.dataset)
    stale = [each for each in found if is_changed and each not in known]
    return stale or _moved_columns(new.order(now), old.order(was), now, now) or _mixed_formats(was, now)


def _mixed_formats(was: _Pair, now: _Pair) -> list[Mismatch]:
    """CSV holds a list or a struct as text, so a reader that meets both formats infers two types for it."""
    reader, writer, earlier = (each.dataset.layout for each in (now.reader, now.writer, was.writer))
    if reader and writer and earlier and (earlier.format == "csv") != (writer.format == "csv"):
        is_read = not _is_unread(mismatches(was.writer.dataset, now.reader.dataset))
        return [Mismatch("types", "would meet CSV beside another format", is_sure=False)] if is_read else []
    return []


def _is_unread(found: list[Mismatch]) -> bool:
    return any(each.aspect == _UNMATCHED and each.is_sure for each in found)


def _stored(dataset: Dataset) -> tuple[list[str], Layout | None]:
    return _folders(dataset), dataset.layout


def _untraced(was: _Pair, now: _Pair, old: _Side, new: _Side) -> list[Mismatch]:
    """Lineage follows a type by the column's name, and takes it that the reader infers it from CSV."""
    reader, writer, earlier = (each.dataset.layout for each in (now.reader, now.writer, was.writer))
    if not (reader and writer and earlier and writer.format == "csv"):
        return []
    if writer.escapes_formulas != earlier.escapes_formulas:
        return [
            Mismatch("values", "takes the apostrophe of escapeFormulas for a part of the text", is_sure=False)
        ]
    if earlier.format != "csv" and not reader.infers_types:
        return [Mismatch("types", "takes each column of CSV for text", is_sure=False)]
    if doubtful := sorted(_ambiguous_numbers(now, new) - _ambiguous_numbers(was, old)):
        how = f"may not know whether the point in '{doubtful[0]}' marks thousands. Set decimalSeparator"
        return [Mismatch("numbers", how, is_sure=False)]
    had, has = (side.lineage.outputs[x.writer.job, x.system] for side, x in ((old, was), (new, now)))
    for one, other, given in zip_longest(old.order(was) or (), new.order(now) or (), reader.columns):
        if not (isinstance(one, str) and isinstance(other, str)) or other == (given or "").lower():
            continue
        if had.get(one).type != has.get(other).type:
            return [Mismatch("types", f"reads '{other}', which changes its type, by position", is_sure=False)]
    return []


def _ambiguous_numbers(pair: _Pair, side: _Side) -> set[str]:
    """Between semicolons, 1.250 may be 1250."""
    reader, writer = pair.reader.dataset.layout, pair.writer.dataset.layout
    if not (reader and writer and writer.delimiter == ";") or reader.decimal_separator:
        return set()
    columns = side.lineage.outputs[pair.writer.job, pair.system].known
    return {name for name, each in columns.items() if re.fullmatch(r"DECIMAL\(\d+,3\)", each.type or "")}


def _moved_columns(old: Order | None, new: Order | None, was: _Pair, now: _Pair) -> list[Mismatch]:
    layout = now.reader.dataset.layout
    if layout is None or new is None or new == tuple(map(str.lower, layout.columns)):
        return []
    how = "takes the columns by position, and they would be in other places"
    if (
        old is None
        or was.reader.dataset.layout is None
        or was.reader.dataset.layout.columns != layout.columns
    ):
        # The reader has just begun to expect this order, so only the names can tell whether it is right.
        if not layout.columns or old == new:
            return []
        named = [each for each in new if isinstance(each, str)]
        is_shuffled = len(named) == len(new) and (
            len(new) != len(layout.columns) or bool({*named} & {*map(str.lower, layout.columns)})
        )
        return [Mismatch("columns", how, is_sure=is_shuffled)]
    is_kept = keeps_positions(old, new, may_grow=not layout.columns)
    return [] if is_kept else [Mismatch("columns", how, is_sure=is_kept is False)]


def _finding(
    mismatch: Mismatch, pair: _Pair, side: _Side, *, is_writers: bool = True, is_earlier: bool = False
) -> Finding:
    system, writer, reader = pair
    affected = [Affected(job=reader.job, stage=reader.stage or "", how=mismatch.how)]
    about = Finding(
        severity="Unknown",
        code="UnknownLayout",
        job=writer.job,
        message="",
        dataset=system,
        affected=affected,
    )
    if not is_writers:
        message = f"{reader.job} may not be able to read what {writer.job} writes to {system}"
        return about.but(severity="Warning", code="LayoutMismatch", job=reader.job, message=message)
    message = f"{writer.job} changes how {system} is stored"
    if is_earlier:
        message += ", and what it wrote earlier stays as it is and is read again"
    if not mismatch.is_sure:
        return about.but(message=f"{message}, and whether that suits its readers cannot be known")
    pipeline = side.deployments[writer.job].job.spec.pipeline_name
    return about.but(
        severity="Breaking",
        code=EARLIER_DATA if is_earlier else "LayoutChanged",
        message=message,
        name=change_name(pipeline, "reformat", system.rpartition("://")[2]),
    )


def mismatches(written: Dataset, read: Dataset) -> list[Mismatch]:
    """Why a reader does not get a writer's records as they were written."""
    writer, reader = written.layout, read.layout
    if writer is None or reader is None:
        return []
    if writer.ending is not None and (missed := _missed_files(written, writer, read, reader)):
        return [missed]
    expected = reader.format or (writer.format if writer.ending is None else _format_told(writer, read))
    if expected != writer.format and (expected, writer.format) != ("json", "jsonl"):
        how = (
            f"reads {expected}, not {writer.format}"
            if expected
            else f"cannot tell the format {writer.format}"
        )
        return [Mismatch("format", how)]
    return [Mismatch(aspect, how) for aspect, how in _differences(writer, reader)]


def _format_told(writer: Layout, read: Dataset) -> str | None:
    return format_of(writer.ending or "") or format_of(read.pattern or "")


def _missed_files(written: Dataset, writer: Layout, read: Dataset, reader: Layout) -> Mismatch | None:
    partitions = (f"{key_of(each)}=*" for each in writer.partitions)
    below = [*["*"] * writer.per_table, *partitions, f"part-*{writer.ending}"]
    path, glob = [*_folders(written), *below], [*_folders(read), *(read.pattern or "**").split("/")]
    if not names.may_match(glob, path):
        return Mismatch(_UNMATCHED, f"reads {'/'.join(glob)}, which does not match {'/'.join(path)}")
    return _missed_by(reader.match, path) if reader.match else None


def _missed_by(regex: str, path: list[str]) -> Mismatch | None:
    """A regular expression may name the values of partitions, which only the data can tell."""
    if re.search(regex, "/".join(path).replace("*", "0")):
        return None
    how, keys = f"reads only paths that match {regex}", set(re.findall(r"(\w+)=", regex))
    if not keys:
        return Mismatch(_UNMATCHED, how, is_sure="\\." in regex)
    if not keys <= {each.partition("=")[0] for each in path}:
        return Mismatch(_UNMATCHED, how)
    depends_on_place = re.search(r"[/$^]|\\\.", regex.strip("/"))
    return Mismatch(_UNMATCHED, how, is_sure=False) if depends_on_place else None


def _folders(dataset: Dataset) -> list[str]:
    return [each for each in names.any_run(locate(dataset.id).name).split("/") if each]


def _differences(writer: Layout, reader: Layout) -> Iterator[tuple[str, str]]:
    if writer.encoding and reader.encoding and not reader.encoding.startswith("utf-8"):
        yield "encoding", f"reads {reader.encoding}, not {writer.encoding}"
    if reader.records_field and writer.format == "json":
        yield "records", f"expects the records in '{reader.records_field}'"
    if writer.header is None:
        return
    # To skip the header is a way to go by position.
    if reader.skip_rows + bool(reader.header) != writer.header or (reader.header and reader.skip_rows):
        yield "header", "would take the header for a record" if writer.header else "expects a header"
    if (writer.delimiter or "") not in (reader.delimiter or _USUAL_DELIMITERS):
        yield "delimiter", f"does not split at {writer.delimiter!r}"
    if reader.quote != writer.quote:
        yield "quote", f"does not take {writer.quote} for a quote"
