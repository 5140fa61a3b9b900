"""Decodes CSV: rows of text first, and then a type for each column."""

import re
from functools import partial, reduce

import pyarrow as pa
import pyarrow.compute as pc

from headrace.api.wording import did_you_mean
from headrace.plugin.batch import Batch, with_absent
from headrace.plugin.hiding import is_plain_name
from headrace.sql import casts
from headrace.sql.expressions import canonical_type
from headrace.stages.formats import kinds as k
from headrace.stages.formats.csv import summaries as csv_summaries
from headrace.stages.formats.csv import values as csv_values
from headrace.stages.formats.csv.layout import Layout, is_lone_row, repeated_headers, runs_into_row
from headrace.stages.formats.csv.rows import Grammar, Rows, SplitRows
from headrace.stages.formats.decoder import (
    MISFIT,
    Decoded,
    Decoder,
    Places,
    Reading,
    UnreadableError,
    was_windows_1252,
)
from headrace.stages.formats.fields import MOST_FIELDS, carried, remembered

_AMBIGUOUS = "AmbiguousRow"
# Version 3.10 is not 3.1.
_VERSION = re.compile(r"(?:(?<![A-Za-z])(?i:version|ver|release)|(?<=[a-z])Version)$")
_NUMBER_OPTIONS = "see decimalSeparator, nullValues and columnTypes"


class CsvDecoder(Decoder):
    def __init__(self, reading: Reading, layout: Layout) -> None:
        self._reading = reading
        self._layout = layout
        self._grammar = Grammar(layout, reading.config)
        self._declared = {column.name: canonical_type(column.type) for column in reading.config.declared()}
        # `Price` in one file is the `price` of another.
        known = {name.lower(): name for name in [*reading.kinds, *self._declared]}
        self._names = [known.get(name.lower(), name) for name in layout.names]
        may_expose = reading.covered and reading.config.short_rows == "Pad"
        self._split_rows = SplitRows(layout, reading.covered) if may_expose else None
        self.start = layout.start
        reading.repeats.update(layout.repeats)
        self._review_layout()
        reading.offered = self._names

    def take(self, buffer: bytes, *, final: bool) -> Decoded:
        length, quotes_in_order = self._grammar.cut(buffer, final=final)
        if not length:
            return Decoded(0)
        rows = Rows(buffer[:length], self._grammar, is_masked=bool(self._reading.covered))
        table = rows.read(
            quotes_in_order=quotes_in_order, split_rows=self._split_rows, is_at_start=self.is_at_start
        )
        texts = self._without_others([column.combine_chunks() for column in table.columns], rows)
        records, kept = self._typed(texts, rows)
        refused = sorted(rows.problems)
        problems, places = [rows.problems[row] for row in refused], Places(len(table), _gaps(kept), refused)
        breaks = rows.line_breaks(len(table))
        return Decoded(length, records, problems, breaks, partial(rows.lines_of, kept), places)

    def first_release_places(self, data: bytes) -> Places:
        """To it, totals, units, a second header and 1.250 were records, if they fitted the types."""
        if was_windows_1252(data):
            data = data.decode("cp1252", "surrogateescape").encode(errors="surrogateescape")
        table = Rows(data, self._grammar, is_masked=False).read(quotes_in_order=False)
        texts = [column.combine_chunks() for column in table.columns]
        keep, config = _has_content(texts), self._reading.config
        for name, text in zip(self._names, texts, strict=True):
            if config.infer_types and not config.columns and name not in self._declared:
                misfits = csv_values.typed(text, self._reading.kinds.get(name), self._layout.decimal)[2]
                keep = keep if misfits is None else pc.and_not(keep, misfits)
        return Places(len(table), _gaps(keep))

    def _review_layout(self) -> None:
        config, warn = self._reading.config, self._reading.warn
        missing = [name for name in self._declared if name not in self._names]
        if config.columns and len(missing) == len(config.columns):
            raise UnreadableError("the header has none of the columns; check header, skipRows and delimiter")
        if len(self._names) > MOST_FIELDS and not config.columns:
            raise UnreadableError(f"the header has over {MOST_FIELDS} fields; name those to read in columns")
        known = {*self._reading.kinds, *self._declared}
        if config.header and self._layout.first_row == [] and is_lone_row(self._names, known):
            raise UnreadableError("its only row looks like a record; give it a header, or set header: false")
        if config.header and runs_into_row(self._layout, known):
            raise UnreadableError(
                "its header seems to run into the first record; put a line break between them"
            )
        # A mask stops such a file by a rule of its own.
        if config.header and not self._reading.covered and self._is_row_of_values():
            raise UnreadableError(
                "its first row has a number, and none of the names that earlier files have; give it a header"
            )
        for name in missing:
            warn(f"a file has no column '{name}', so it is NULL{did_you_mean(name, self._names)}")
        if lines := self._layout.title_lines:
            warn(f"took the first {lines} line(s) of a file for a title; skipRows says where the header is")
        if self._layout.decimal and not config.decimal_separator:
            warn("read the commas in a file's numbers as decimal marks; decimalSeparator says what they are")

    def _is_row_of_values(self) -> bool:
        known = self._reading.kinds
        is_alien = len(known) >= len(self._names) and known.keys().isdisjoint(self._names)
        return is_alien and any(name.replace(".", "", 1).isdigit() for name in self._names)

    def _without_others(self, texts: list[pa.Array], rows: Rows) -> list[pa.Array]:
        """With the rows that are no records made empty, so that they settle no type."""
        config, is_start = self._reading.config, self.is_at_start
        # A row that repeats the names in `columns` is a header too, from before its writer left that out.
        if config.header or config.columns:
            is_masked = config.header and bool(self._reading.covered)
            texts = _emptied(texts, repeated_headers(self._layout, texts, is_masked=is_masked))
        skips = config.units_row == "Skip"
        may_have_units = config.header and is_start and config.units_row != "Keep" and len(texts[0])
        if may_have_units and csv_summaries.has_units(texts, is_expected=skips):
            if not skips:
                rows.refuse(0, _AMBIGUOUS, csv_summaries.UNITS)
            texts = _emptied(texts, [0])
        if config.total_rows != "Keep":
            skips = config.total_rows == "Skip"
            totals = csv_summaries.totals(texts, self._layout.decimal, is_start=is_start, is_expected=skips)
            for index in () if skips else totals:
                rows.refuse(index, _AMBIGUOUS, csv_summaries.TOTAL)
            texts = _emptied(texts, totals)
            averages = csv_summaries.averages(texts, self._layout.decimal, is_start=is_start)
            for index in () if skips else averages:
                rows.refuse(index, _AMBIGUOUS, csv_summaries.AVERAGE)
            texts = _emptied(texts, averages)
        return texts

    def _typed(self, texts: list[pa.Array], rows: Rows) -> tuple[Batch, pa.Array]:
        """The records, and which of the rows they are."""
        keep, count = _has_content(texts), len(texts[0])
        columns: dict[str, pa.Array] = {}
        for name, text in zip(self._names, texts, strict=True):
            self._settle_version(name, text)
            decimal, doubtful = self._decimal_mark(name, text)
            if doubtful is not None:
                keep = _refused(rows, keep, doubtful, "AmbiguousNumber", self._either_way(name))
                text = pc.if_else(doubtful, None, text)
            if name in self._declared:
                self._reading.kinds.setdefault(name, k.VARCHAR)
                columns[name] = self._for_conversion(text, self._declared[name], decimal)
            elif self._is_wanted(name, text):
                columns[name], misfits = self._inferred(name, text, decimal)
                if misfits is not None:
                    message = k.misfit_message(name, self._reading.kinds[name])
                    keep = _refused(rows, keep, misfits, MISFIT, message)
        kinds = self._reading.kinds
        kinds.update({name: k.VARCHAR for name in self._declared if name not in kinds})
        kinds = carried(kinds, {*columns, *self._declared})
        self._reading.kinds = remembered(self._reading.kinds, kinds)
        records = pa.table(
            {
                name: columns[name] if name in columns else pa.nulls(count, k.arrow_type(kinds[name]))
                for name in (self._declared if self._reading.config.columns else kinds)
            }
        )
        records = with_absent(records, set(records.column_names).difference(self._names))
        return records.filter(keep) if keep.false_count else records, keep

    def _decimal_mark(self, name: str, text: pa.Array) -> tuple[str | None, pa.Array | None]:
        """The column's own, and the values that may be read two ways if it shows none."""
        layout = self._layout
        if not (layout.may_group_by_points and self._may_be_number(name)):
            return layout.decimal, None
        if (doubtful := csv_values.either_way(text)) is None:
            return layout.decimal, None
        place = self._names.index(name)
        sample = pa.array([row[place] for row in layout.sample], pa.string())
        mark = csv_values.proven_mark(pa.concat_arrays([sample, text]))
        return (layout.decimal, doubtful) if mark is None else ("," if mark == "," else None, None)

    def _may_be_number(self, name: str) -> bool:
        config = self._reading.config
        if name in self._declared:
            return casts.is_number(self._declared[name])
        return config.infer_types and not config.columns and self._reading.kinds.get(name) != k.VARCHAR

    def _settle_version(self, name: str, text: pa.Array) -> None:
        is_open = not self._reading.kinds.get(name) and self._may_be_number(name)
        if not (is_open and pc.match_substring(text, ".").true_count):
            return
        if _VERSION.search(name):
            self._reading.kinds[name] = k.VARCHAR
        elif csv_values.are_versions(csv_values.without(text, self._reading.config.null_values)):
            self._reading.kinds[name] = k.VARCHAR
            self._reading.warn(
                f"{self._label(name)} is read as text, as its values may be versions such as 1.10; "
                "columnTypes says what they are"
            )

    def _either_way(self, name: str) -> str:
        return (
            f"{self._label(name)} has a number like 1.250, and no other that shows what its point means; "
            'set decimalSeparator: "," to read 1250, or "." to read 1.25'
        )

    def _label(self, name: str) -> str:
        """In a file that has lost its header, the name is a value that a mask may be meant for."""
        return "a column" if self._reading.covered and not is_plain_name(name) else f"'{name}'"

    def _is_wanted(self, name: str, text: pa.Array) -> bool:
        is_padding = name in self._layout.unnamed and text.null_count == len(text)
        return not (self._reading.config.columns or is_padding)

    def _for_conversion(self, text: pa.Array, type_: str, decimal: str | None) -> pa.Array:
        if type_ == k.VARCHAR:
            return text
        values = csv_values.without(text, self._reading.config.null_values)
        return csv_values.bare(values, decimal if casts.is_number(type_) else None)

    def _inferred(self, name: str, text: pa.Array, decimal: str | None) -> tuple[pa.Array, pa.Array | None]:
        config = self._reading.config
        settled = self._reading.kinds.get(name) if config.infer_types else k.VARCHAR
        given = text if settled == k.VARCHAR else csv_values.without(text, config.null_values)
        kind, values, misfits = csv_values.typed(given, settled, decimal)
        if kind == k.VARCHAR and not settled and csv_values.looks_numeric(text):
            self._reading.warn(
                f"{self._label(name)} is read as text, as not all of it is plain numbers; " + _NUMBER_OPTIONS
            )
        self._reading.kinds[name] = kind
        return text if kind == k.VARCHAR else values, misfits


def _gaps(kept: pa.Array) -> list[int]:
    return pc.indices_nonzero(pc.invert(kept)).to_pylist() if kept.false_count else []


def _emptied(texts: list[pa.Array], indices: list[int]) -> list[pa.Array]:
    if not indices:
        return texts
    is_listed = pc.is_in(pa.arange(0, len(texts[0])), pa.array(indices))
    return [pc.if_else(is_listed, None, text) for text in texts]


def _refused(rows: Rows, keep: pa.Array, failing: pa.Array, code: str, message: str) -> pa.Array:
    """Returns which rows are left."""
    for index in pc.indices_nonzero(pc.and_(failing, keep)).to_pylist():
        rows.refuse(index, code, message)
    return pc.and_not(keep, failing)


def _has_content(texts: list[pa.Array]) -> pa.Array:
    """Spreadsheets save an empty row as a row of empty fields."""
    if len(texts) == 1:
        return texts[0].is_valid()
    first = pc.greater(pc.binary_length(pc.ascii_trim_whitespace(texts[0])), 0).fill_null(False)
    if not first.false_count:
        return first
    return reduce(
        pc.or_, (pc.greater(pc.binary_length(text), 0).fill_null(False) for text in texts[1:]), first
    )
