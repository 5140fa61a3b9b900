"""Decodes JSON Lines: a clean block in one call, and otherwise only its odd lines one by one."""

import re
from collections.abc import Container, Iterable, Sequence
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from headrace.plugin.batch import LINE, Batch, absent_in, with_absent
from headrace.sql import casts
from headrace.sql.expressions import canonical_type
from headrace.sql.fields import fields_named
from headrace.stages.formats import kinds as k
from headrace.stages.formats.decoder import MALFORMED, MISFIT, Problem
from headrace.stages.formats.fields import MOST_FIELDS, MOST_PADDED, Declared, carried, remembered
from headrace.stages.formats.json import arrow as json_arrow
from headrace.stages.formats.json import values as json_values
from headrace.stages.formats.json.uniform import read_uniform

_WORTH_A_PATTERN = 2000
_SAMPLE_LINES = 256
_SAMPLE_BYTES = 32 << 10
_NAMES_AT_ONCE = 50
_MOST_CELLS = 4_000_000


class TooSparseError(Exception):
    """Every record takes room for every field, so many different keys call for smaller blocks."""

    def __init__(self, most_records: int) -> None:
        self.most_records = most_records


class JsonRecords:
    def __init__(self, declared: Declared, covered: Container[str] = ()) -> None:
        self._covered = covered
        self._declared = {column.name: _likely_kind(column.type) for column in declared.columns}
        self._only_declared = declared.exclusive
        self._by_lower_case = {name.lower(): name for name in self._declared}
        # How the input spells declared fields, where that is in another case.
        self._spellings: dict[str, str] = {}

    def decode(self, data: bytes, lines: int, known: k.Kinds) -> tuple[Batch, list[Problem], k.Kinds]:
        """The records of so many lines, the lines that make none, and the fields that are then known."""
        if self._only_declared:
            return *self._decode_declared(data, lines), known
        inferred = _likely_in(data, known)
        records, problems, kinds = self._decode(data, lines, inferred)
        # A key with an unusual escape in it was overlooked, and keeps its type all the same.
        if overlooked := {name: known[name] for name in kinds if name in known and name not in inferred}:
            records, problems, kinds = self._decode(data, lines, inferred | overlooked)
        if self._note_spellings(kinds):
            return self.decode(data, lines, known)
        if respelt := _respelt(kinds, known, self._declared):
            alike = {each: known[name] for variant, name in respelt.items() for each in (variant, name)}
            records, problems, kinds = self._decode(data, lines, inferred | overlooked | alike)
            for variant, name in respelt.items():
                records = _merged(records, variant, name) if kinds[variant] == kinds[name] else records
            kinds = {name: kind for name, kind in kinds.items() if name in records.column_names}
        for variant, name in self._spellings.items():
            records = _merged(records, variant, name)
        if self._covered:
            records = _with_lines(records, data, problems, self._covered)
        kinds = remembered(known, kinds)
        return records, problems, {name: kind for name, kind in kinds.items() if name not in self._spellings}

    def _decode_declared(self, data: bytes, lines: int) -> tuple[Batch, list[Problem]]:
        records, problems, _ = self._decode(data, lines, {})
        for variant, name in self._spellings.items():
            records = _merged(records, variant, name, drops_other=True)
        lacking = [name for name in records.column_names if records[name].null_count]
        if self._note_spellings(_in_other_cases(data, lacking)):
            return self._decode_declared(data, lines)
        return records, problems

    def _note_spellings(self, names: Iterable[str]) -> bool:
        """`price` is the declared `Price`, as in SQL. Returns whether there is a new one."""
        others = (name for name in names if name not in self._declared)
        found = {name: meant for name in others if (meant := self._by_lower_case.get(name.lower()))}
        self._spellings |= found
        self._declared |= {name: self._declared[meant] for name, meant in found.items()}
        return bool(found)

    def _decode(self, data: bytes, lines: int, inferred: k.Kinds) -> tuple[Batch, list[Problem], k.Kinds]:
        settled = inferred | self._declared
        _check_size(settled, lines)
        is_long = len(data) > lines * json_arrow.LONGEST_LINE
        records = read_uniform(data, settled) if lines >= _WORTH_A_PATTERN else None
        if records is None and not is_long:
            records = json_arrow.read_clean(data, settled, ignore_others=self._only_declared)
        if records is not None and records.num_rows == lines:
            return _naming_absent(_with_json_types(records, settled), data), [], inferred
        block = _MixedBlock(data, self._declared, self._covered, only_declared=self._only_declared)
        kinds, records = block.read_one_by_one(inferred) if is_long else block.read(inferred)
        problems = sorted(block.problems, key=lambda each: each.line)
        return _naming_absent(records, data), problems, kinds


class _MixedBlock:
    """A block with new fields, odd values or malformed lines."""

    def __init__(
        self, data: bytes, declared: k.Kinds, covered: Container[str], *, only_declared: bool
    ) -> None:
        self._covered = covered
        self._data = data
        self._lines = pc.split_pattern(json_arrow.as_array(data.removesuffix(b"\n")), "\n").values
        self._quoted = self._lines
        self._declared = declared
        self._only_declared = only_declared
        self._seen: set[int] = set()
        self._records: dict[int, dict[str, Any]] = {}
        self._others: set[str] = set()
        self.problems: list[Problem] = []

    def read(self, settled: k.Kinds) -> tuple[k.Kinds, Batch]:
        # A few lines tell which others are like them, and so have nothing more to tell.
        known = self._settle(settled)
        odd = self._odd_lines(known) if settled else range(len(self._lines))
        self._parse(odd[:_SAMPLE_LINES])
        kinds = self._settle(settled)
        if len(odd) > _SAMPLE_LINES:
            self._admit_like_sample(kinds)
            odd = self._odd_lines(kinds)
        elif kinds != known:
            odd = self._odd_lines(kinds)
        self._parse(odd)
        safe = self._read_safe(kinds) if self._settle(settled) == kinds else None
        return self.read_one_by_one(settled) if safe is None else (kinds, self._merge(kinds, safe))

    def read_one_by_one(self, settled: k.Kinds) -> tuple[k.Kinds, Batch]:
        self._parse(range(len(self._lines)))
        kinds = self._settle(settled)
        return kinds, self._merge(kinds, None)

    def _admit_like_sample(self, kinds: k.Kinds) -> None:
        """Makes lines safe that have fields to ignore, or numbers in a field of text."""
        values = [pair for record in self._records.values() for pair in record.items()]
        self._others = {name for name, _ in values if name not in kinds}
        bare = {
            name for name, value in values if kinds.get(name) == k.VARCHAR and type(value) in (k.Number, bool)
        }
        self._quoted = json_arrow.with_quoted(self._lines, bare)

    @cached_property
    def _long_decimals(self) -> bool:
        return json_arrow.has_long_decimal(self._data)

    def _odd_lines(self, kinds: k.Kinds) -> Sequence[int]:
        safe = json_arrow.safe_lines(self._quoted, kinds, self._others, long_decimals=self._long_decimals)
        odd: list[int] = pc.indices_nonzero(pc.invert(safe)).to_pylist()
        return odd

    def _parse(self, numbers: Sequence[int]) -> None:
        new = [number for number in numbers if number not in self._seen]
        self._seen.update(new)
        for number, line in zip(new, self._lines.take(_indices(new)).to_pylist(), strict=True):
            if not line.strip():
                continue
            record = json_values.parse(line)
            if isinstance(record, str):
                self.problems.append(Problem(number, MALFORMED, record, line))
            elif len(record) > MOST_FIELDS and not self._only_declared:
                message = f"the record has over {MOST_FIELDS} fields; name those to read in columns"
                self.problems.append(Problem(number, MALFORMED, message, line))
            else:
                self._records[number] = record

    def _settle(self, settled: k.Kinds) -> k.Kinds:
        if self._only_declared:
            return self._declared
        records = (record for _, record in sorted(self._records.items()))
        kinds = k.settle_fields(settled, records) | self._declared
        _check_size(kinds, len(self._lines))
        if len(kinds) > MOST_FIELDS + MOST_PADDED and len(self._lines) > 1:
            raise TooSparseError(len(self._lines) // 2)
        return kinds

    def _read_safe(self, kinds: k.Kinds) -> tuple[pa.Array, Batch] | None:
        """The numbers and records of the lines that were not parsed one by one."""
        every = pa.arange(0, len(self._lines))
        numbers = every.filter(pc.invert(pc.is_in(every, _indices(list(self._seen)))))
        if not len(numbers) or not kinds:
            return None
        table = json_arrow.read_safe(self._lines.take(numbers), self._quoted.take(numbers), kinds)
        return None if table is None else (numbers, _with_json_types(table, kinds))

    def _merge(self, kinds: k.Kinds, safe: tuple[pa.Array, Batch] | None) -> Batch:
        # The engine converts declared fields, so their odd values are passed on as text.
        loose = {name: k.VARCHAR for name, kind in self._declared.items() if kind != k.JSON}
        wanted = kinds | loose
        rows = {}
        for number, record in sorted(self._records.items()):
            try:
                rows[number] = json_values.held(self._chosen(record, loose), wanted)
            except json_values.MisfitError as error:
                field, *members = error.path
                # The keys of a hidden object may be private themselves.
                shown = ["*"] * len(members) if field in self._covered else members
                message = k.misfit_message(".".join([field, *shown]), error.kind)
                self.problems.append(Problem(number, MISFIT, message, self._lines[number].as_py()))
        if safe and not rows:
            return safe[1]
        table = _table(list(rows.values()), wanted)
        if safe is None:
            return table
        order = pc.sort_indices(pa.concat_arrays([safe[0], _indices(list(rows))]))
        return pa.concat_tables([safe[1].cast(table.schema), table]).take(order)

    def _chosen(self, record: dict[str, Any], loose: dict[str, str]) -> dict[str, Any]:
        if self._only_declared:
            record = {name: record.get(name) for name in self._declared}
        return record | {name: json_values.as_text(record.get(name)) for name in loose} if loose else record


def _likely_in(data: bytes, known: k.Kinds) -> k.Kinds:
    """The known fields that this block is to have. Its start mostly settles that."""
    if len(known) <= MOST_PADDED:
        return known
    start = carried(known, json_arrow.quoted_in(data[:_SAMPLE_BYTES], known))
    is_settled = len(start) == len(known) or len(data) <= _SAMPLE_BYTES
    return start if is_settled else carried(known, json_arrow.quoted_in(data, known))


def _respelt(found: k.Kinds, known: k.Kinds, declared: k.Kinds) -> dict[str, str]:
    """Each new key that differs from a known field only by case, with that field."""
    new = [name for name in found if name not in known and name not in declared]
    by_lower_case = {name.lower(): name for name in known} if new else {}
    return {name: meant for name in new if (meant := by_lower_case.get(name.lower()))}


def _in_other_cases(data: bytes, names: Sequence[str]) -> set[str]:
    """Keys that differ from one of the names only by case. Where there is none, that takes one scan."""
    found: set[str] = set()
    for start in range(0, len(names), _NAMES_AT_ONCE):
        some = names[start : start + _NAMES_AT_ONCE]
        # Each has the name's own letters up to the first that differs.
        others = "|".join(
            f"{re.escape(name[:at] + letter.swapcase())}(?i:{re.escape(name[at + 1 :])})"
            for name in some
            for at, letter in enumerate(name)
            if letter != letter.swapcase()
        )
        pattern = rf'"({others})"\s*:'
        if others and pc.match_substring_regex(json_arrow.as_array(data), pattern).true_count:
            found.update(re.findall(pattern, data.decode(errors="replace")))
    return found


def _merged(records: Batch, variant: str, name: str, *, drops_other: bool = False) -> Batch:
    """One field of two spellings, unless a record has a value for both and the other can be kept."""
    one, other, absent = records[name], records[variant], absent_in(records)
    if not drops_other and pc.any(pc.and_(one.is_valid(), other.is_valid())).as_py():
        return records
    is_json = isinstance(one.type, pa.JsonType)
    both = pc.coalesce(*(each.cast(pa.string()) if is_json else each for each in (one, other)))
    records = records.set_column(records.column_names.index(name), name, both.cast(one.type))
    return with_absent(records.drop_columns([variant]), absent - ({variant} if variant in absent else {name}))


def _naming_absent(records: Batch, data: bytes) -> Batch:
    """A key that is there with the value null is not absent."""
    empty = [name for name in records.column_names if records[name].null_count == records.num_rows]
    nulls = json_arrow.null_keys(data, empty) if empty and b"null" in data else ()
    return with_absent(records, set(empty).difference(nulls))


def _with_lines(records: Batch, data: bytes, problems: Sequence[Problem], covered: Container[str]) -> Batch:
    records = records.drop_columns(fields_named(LINE, records.column_names))
    if not records.num_columns:
        return records
    hidden = (records[name] for name in records.column_names if name in covered)
    if not (any(each.null_count or each.type.num_fields for each in hidden) and b"null" in data):
        return records.append_column(LINE, pa.nulls(records.num_rows, pa.binary()))
    lines = pc.split_pattern(json_arrow.as_array(data.removesuffix(b"\n")), "\n").values
    if len(lines) != records.num_rows:
        is_refused = pc.is_in(pa.arange(0, len(lines)), _indices([each.line for each in problems]))
        lines = lines.filter(pc.and_not(pc.match_substring(lines, "{"), is_refused))
    # Text that does not line up tells nothing, and a null then counts as a missing key.
    fits = len(lines) == records.num_rows
    return records.append_column(LINE, lines if fits else pa.nulls(records.num_rows, pa.binary()))


def _check_size(kinds: k.Kinds, records: int) -> None:
    if records * len(kinds) > _MOST_CELLS:
        raise TooSparseError(_MOST_CELLS // len(kinds))


def _likely_kind(declared: str) -> k.Kind:
    """How JSON usually holds a value of a declared type."""
    type_ = canonical_type(declared)
    if casts.is_nested(type_) or type_ == k.JSON:
        return k.JSON
    if casts.is_number(type_):
        return k.BIGINT if "INT" in type_ else k.DOUBLE
    return k.BOOLEAN if type_ == k.BOOLEAN else k.VARCHAR


def _indices(numbers: Sequence[int]) -> pa.Array:
    return pa.array(numbers, pa.int64())


def _table(rows: list[dict[str, Any]], kinds: k.Kinds) -> Batch:
    storage = k.arrow_type({name: k.VARCHAR if kind == k.JSON else kind for name, kind in kinds.items()})
    return _with_json_types(pa.Table.from_struct_array(pa.array(rows, storage)), kinds)


def _with_json_types(table: Batch, kinds: k.Kinds) -> Batch:
    for index, name in enumerate(table.column_names):
        if kinds[name] == k.JSON:
            table = table.set_column(index, name, table.column(index).cast(pa.string()).cast(pa.json_()))
    return table
