"""Stops a run in which a mask or a drop has lost its field, before the value gets out under another name.

A stage cannot see that for itself, as origins and other stages fill in NULL for a field that has gone.
So for each hidden field the engine remembers its companions: the fields that have had a value in a record
that had it too. A record is suspect if it lacks the hidden field and has a value in any other field. It
ends the run if it would reach the stage that hides the field, or an error lane on the way there.
"""

import json
import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from headrace.api.plan import MAIN, Lane, Plan, PlannedStage
from headrace.engine.chain import Chain, Link
from headrace.engine.hidden_paths import ITEM, HiddenPaths, Path, Target, folded, segments
from headrace.engine.source_names import SourceNames
from headrace.plugin import json_sql, sql
from headrace.plugin.batch import LINE, METADATA, SOURCE, Batch, absent_in, numbered, with_absent
from headrace.plugin.casts import is_nested
from headrace.plugin.config import OriginConfig
from headrace.plugin.errors import StageError, blaming
from headrace.plugin.fields import fields_named, repeats_of, spellings
from headrace.plugin.hiding import Hidden, is_plain_name, matches_nothing
from headrace.plugin.steps import Failure, Fields, Keep
from headrace.plugin.suggest import did_you_mean
from headrace.plugin.tables import TABLE, Catalog, table_of, with_table
from headrace.stages.decoding import json_values
from headrace.stages.decoding.declared import Declaring
from headrace.stages.registry import config_of

# Of one hidden field. The oldest are forgotten, since JSON may bring new keys for ever.
_MOST_COMPANIONS = 4000


@dataclass(frozen=True)
class _Watch:
    """One path of an origin, which a target is meant for."""

    target: Target
    path: Path
    # The paths that it might have become, as no stage hides them.
    others: tuple[Path, ...]


class Lookout:
    def __init__(
        self,
        plan: Plan,
        catalog: Catalog,
        connection: duckdb.DuckDBPyConnection,
        link: Callable[[PlannedStage], Link],
        stateless: Collection[str],
    ) -> None:
        self._stages = {stage.name: stage for stage in plan.stages}
        self._paths = HiddenPaths(plan.stages, plan.parameters)
        self._catalog = catalog
        self._connection = connection
        self._stateless = stateless
        self.sources = SourceNames(plan.stages, self.has_doubts)
        self._alone = lru_cache(maxsize=None)(lambda name: Chain([link(self._stages[name])], connection))
        self._watches = lru_cache(maxsize=256)(self._find_watches)
        # By stage, table and hidden path. Checksums stand for the names, which may themselves be data.
        self._companions: dict[tuple[str, ...], dict[int, None]] = {}
        # Checksums of the tables that the Job began with, and of later ones that are no masked table's copy.
        self._tables: set[int] | None = None
        self._matched: set[Target] = set()
        # The targets whose field is known to exist, if only in an origin.
        self._sighted = {each for each in self._paths.targets if self._paths.is_made_above(each)}
        self._tables_without: defaultdict[Target, set[str]] = defaultdict(set)
        targets = self._paths.targets
        catalog.wants_columns = any(each.hidden.optional != each.hidden.is_dropped for each in targets)
        # The stages whose input `check_documents` must be shown.
        self.inspecting = {each.stage for each in targets if each.hidden.paths and not each.hidden.optional}

    def snapshot(self) -> bytes | None:
        companions = [[key, list(each)] for key, each in self._companions.items() if key[0] in self._stages]
        sighted = sorted([each.stage, each.hidden.name] for each in self._sighted)
        if self._tables is None and any(each.hidden.table for each in self._paths.targets):
            announced = self._catalog.tables()
            self._tables = {_checksum((name,)) for name in announced} if announced else None
        stored = {
            "tables": sorted(self._tables or ()),
            "companions": companions,
            "sighted": sighted,
            "repeats": sorted(self._catalog.repeats.copy()),
        }
        return json.dumps(stored).encode() if self._paths.targets and any(stored.values()) else None

    def restore(self, snapshot: bytes) -> None:
        stored = json.loads(snapshot)
        names = {each.renamed_from: name for name, each in self._stages.items() if each.renamed_from}
        for (stage, *rest), companions in stored["companions"]:
            name = stage if stage in self._stages else names.get(stage, stage)
            self._companions[name, *rest] = dict.fromkeys(companions)
        if any(each.hidden.table for each in self._paths.targets):
            self._tables = set(stored.get("tables", ())) or None
        self._catalog.repeats.update(stored["repeats"])
        self._sighted.update(
            each for each in self._paths.targets if [each.stage, each.hidden.name] in stored["sighted"]
        )

    def warnings(self) -> Iterator[str]:
        for target in self._tables_without.keys() - self._matched:
            if not target.hidden.is_dropped and self._tables_without[target] == {""}:
                yield f"stage '{target.stage}': no record had the field '{target.hidden.name}' to mask"

    def has_doubts(self) -> bool:
        """Whether a hidden name may be misspelt. A stage that holds records back keeps that from showing."""
        return any(not (each.hidden.optional or each in self._sighted) for each in self._paths.targets)

    def doubts(self, stage: str, records: Batch) -> bool:
        """Whether these records may hold, under its right name, a field that is hidden under a wrong one."""
        table = records[TABLE][0].as_py() if records.num_rows and TABLE in records.column_names else None
        names = set(records.column_names).union(*self._catalog.columns.copy().values())
        return any(
            not (each in self._sighted or spellings(each.hidden.name, names))
            and (not each.hidden.optional or (table and not each.hidden.is_dropped))
            and each.hidden.applies_to(table)
            and self._paths.shares_origin(stage, each)
            for each in self._paths.targets
        )

    # What origins read.

    def check_origin(self, origin: str, batch: Batch) -> Batch:
        """Returns the records without the text that their origin has added for this check."""
        lines = batch[LINE] if LINE in batch.column_names else None
        batch = batch if lines is None else batch.drop_columns([LINE])
        if not (self._paths.targets and batch.num_rows):
            return batch
        table = info.name if (info := table_of(batch)) else None
        if table and self._tables is not None and _checksum((table,)) not in self._tables:
            self._check_new_table(origin, table, batch)
            self._tables.add(_checksum((table,)))
        schema = batch.schema.remove_metadata()
        for watch in self._watches(origin, table, schema, len(self._catalog.repeats)):
            known = self._companions.setdefault((origin, table or "", *folded(watch.path)), {})
            if unproved := [path for path in watch.others if _checksum(path) not in known]:
                self._judge(
                    origin, batch, lines, watch, _strangers(batch, lines, watch.path, unproved), known
                )
            if known and not (table or fields_named(watch.path[0], batch.column_names)):
                # An origin with very many fields leaves some out, and its stage would take that for a typo.
                padded = batch.append_column(watch.path[0], pa.nulls(batch.num_rows))
                batch = with_absent(padded, absent_in(batch) | {watch.path[0]})
        return batch

    def _check_new_table(self, origin: str, table: str, batch: Batch) -> None:
        """A masked table that is renamed or copied must not come out in clear through a pattern."""
        config = config_of(self._stages[origin])
        if not isinstance(config, OriginConfig) or {table, table.partition(".")[2]} & {*config.table_names()}:
            return
        paths = {path for each in batch.schema for path, _ in _walk(each)}
        present = set(map(_checksum, paths))
        hidden = self._paths.follow(origin, table, paths, self._catalog.repeats).hidden
        for (stage, other, *path), companions in self._companions.items():
            is_alike = companions and {*companions, _checksum(tuple(path))} <= present
            if stage != origin or other == table or not is_alike or tuple(path) in hidden:
                continue
            for target, named in self._paths.follow(origin, other, {tuple(path)}).named.items():
                if named and not target.hidden.applies_to(table):
                    raise matches_nothing(
                        f"the new table {table} has the columns of {other}, but its '{'/'.join(path)}' "
                        "is not masked",
                        f"Mask it too, or put it in excludeTables of '{origin}'. If it is harmless, "
                        "name it in tables there",
                    ).at(target.stage)

    def _find_watches(self, origin: str, table: str | None, schema: pa.Schema, _repeats: int) -> list[_Watch]:
        config = config_of(self._stages[origin])
        if isinstance(config, OriginConfig) and config.declared_columns() is not None:
            return []
        types = {path: type_ for each in schema if each.name not in METADATA for path, type_ in _walk(each)}
        found = {folded(path): type_ for path, type_ in types.items()}
        remembered = {key[2:] for key in self._companions if key[:2] == (origin, table or "")}
        required = [each for each in self._paths.targets if not each.hidden.optional]
        # An origin may make fields in steps of its own.
        made = folded(self._alone(origin).evaluate(numbered(schema.empty_table())).lanes[MAIN].column_names)
        # Of many tables, a drop needs only one to have its field.
        expected = {
            each: {path for path in self._paths.expected(each) or () if path[0].lower() not in made}
            for each in required
            if not (table and each.hidden.is_dropped)
        }
        gone = {path for path in remembered.union(*expected.values()) if folded(path) not in found}
        arrivals = self._paths.follow(origin, table, types.keys() | gone, self._catalog.repeats)
        # A user who has declared a field knows of it.
        declared = config.declared() if isinstance(config, Declaring) else []
        harmless = arrivals.hidden | {(column.name.lower(),) for column in declared}
        self._sighted.update(each for each, paths in arrivals.named.items() if paths & types.keys())
        watches = []
        for target in required:
            for path in sorted(arrivals.named.get(target, ())):
                is_own = path in types or path in remembered or path in expected.get(target, ())
                holders = (found.get(folded(path[:length])) for length in range(1, len(path)))
                # What has become JSON is for `check_documents`.
                if is_own and not any(each and _is_text(each) for each in holders):
                    others = (each for each in types if not _is_related(each, path))
                    strangers = tuple(each for each in others if folded(each) not in harmless)
                    watches.append(_Watch(target, path, strangers))
        return watches

    def _judge(
        self,
        origin: str,
        batch: Batch,
        lines: pa.ChunkedArray | None,
        watch: _Watch,
        strangers: Mapping[Path, pa.Array | None],
        known: dict[int, None],
    ) -> None:
        suspects = {path: rows for path, rows in strangers.items() if rows is not None}
        repeats = repeats_of(watch.path[0], batch.column_names, self._catalog.repeats)
        repeated = {path: _has_value(batch, path) for path in strangers if path[0] in repeats}
        suspects = repeated or suspects
        _learn(known, (path for path, rows in strangers.items() if rows is None and path not in repeated))
        if not suspects:
            return
        records = with_table(batch.filter(reduce(pc.or_, suspects.values())), table_of(batch))
        if not self._is_at_risk(origin, numbered(records), watch.target):
            return
        source = records[SOURCE][0].as_py() if SOURCE in records.column_names else None
        place = info.name if (info := table_of(batch)) else self.sources.shown(source or "a record")
        if repeated:
            hidden, name = watch.target.hidden, min(repeated)[0]
            problem = f"{place} repeats '{watch.path[0]}' as '{name}', which the {hidden.verb} would miss"
            raise matches_nothing(problem, f"Name it in the {hidden.verb} too").at(watch.target.stage)
        # In a file that lacks its header the names are values, and only its folders give a known field.
        is_known = (_checksum(each) in known and _has_value(batch, each).true_count for each in watch.others)
        has_header = lines is not None or info or ("=" not in (source or "") and any(is_known))
        can_declare = isinstance(config_of(self._stages[origin]), Declaring) and max(map(len, suspects)) == 1
        names = suspects if has_header else ()
        raise _lost(watch.target, place, watch.path, names, origin if can_declare else None)

    def _is_at_risk(self, name: str, records: Batch, target: Target) -> bool:
        """Tries these records on the way to the target. A filter may turn out to keep them from it."""
        if name not in self._stateless and self._stages[name].inputs:
            return True
        result = self._alone(name).evaluate(records)
        if name == target.stage:
            return bool(result.rejected or self._concerned(records, target.hidden).num_rows)
        return bool(result.rejected) or any(
            self._is_at_risk(reader, batch, target)
            for lane, batch in result.lanes.items()
            for reader in sorted(self._paths.above[target.stage])
            if batch.num_rows and Lane(name, lane) in self._stages[reader].inputs
        )

    def _concerned(self, records: Batch, hidden: Hidden) -> Batch:
        return self._condition(hidden.when).evaluate(records).lanes[MAIN] if hidden.when else records

    def _condition(self, when: str) -> Chain:
        steps = [Keep(f"{sql.enclosed(when)} IS NOT FALSE", Failure.of_expression(when))]
        return Chain([Link("when", lambda _: steps)], self._connection)

    # What enters a stage that hides something.

    def check_documents(self, stage: str, batch: Batch) -> None:
        """The keys of JSON are in no schema, so they are compared where a mask's `paths` meet them."""
        table = info.name if (info := table_of(batch)) else None
        own = [each for each in self._paths.targets if each.stage == stage and each.hidden.applies_to(table)]
        for target in (each for each in own if each.hidden.paths and not each.hidden.optional):
            name = target.hidden.name.lower()
            alike = (each.hidden for each in own if each.hidden.name.lower() == name)
            masked = {segments(path) for each in alike for path in each.paths}
            for field in spellings(name, batch.column_names, self._catalog.repeats):
                for path in map(segments, target.hidden.paths):
                    known = self._companions.setdefault((stage, table or "", name, *path), {})
                    with blaming(stage):
                        if self._new_keys(batch, field, path, known) - masked:
                            concerned = self._concerned(batch, target.hidden)
                            if new := self._new_keys(concerned, field, path, known) - masked:
                                raise _lost(target, f"'{field}'", path, new)

    def _new_keys(self, batch: Batch, field: str, path: Path, known: dict[int, None]) -> set[Path]:
        """The keys on the way to this path that only documents without it have."""
        documents = pa.table({"value": batch[field]})
        type_ = str(self._connection.from_arrow(documents.schema.empty_table()).types[0])
        shapes = sql.query(self._connection, _shapes_query(path, type_), documents).to_pylist()
        keys = defaultdict[bool, set[Path]](set)
        for shape in shapes:
            for depth, names in enumerate(shape["keys"]):
                keys[shape["has"]].update((*path[:depth], name) for name in names or ())
        _learn(known, keys[True])
        return {each for each in keys[False] if _checksum(each) not in known and not _is_related(each, path)}

    def check_fields(self, stage: str, fields: Fields) -> None:
        """Some tables may lack what is `optional` in a mask, or what is dropped. Not all of them may."""
        table = fields.table_name
        for target in self._paths.targets:
            hidden = target.hidden
            if target.stage == stage and spellings(hidden.name, fields):
                self._sighted.add(target)
            if target.stage != stage or hidden.optional == hidden.is_dropped or not hidden.applies_to(table):
                continue
            if spellings(hidden.name, fields, self._catalog.repeats):
                self._matched.add(target)
            elif target not in self._matched:
                self._tables_without[target].add(table or "")
                if table and not self._may_yet_match(target):
                    raise self._in_no_table(target, fields)

    def _may_yet_match(self, target: Target) -> bool:
        if (tables := self._catalog.tables()) is None:
            return True
        others = set(filter(target.hidden.applies_to, tables)) - self._tables_without[target]
        origins = [name for name in self._paths.above[target.stage] if not self._stages[name].inputs]
        expected = self._paths.expected(target)
        for table in others:
            if (columns := self._catalog.columns.get(table)) is None:
                return True
            paths = {(name,) for name in columns}
            if any(self._paths.follow(origin, table, paths).named.get(target) for origin in origins):
                return True
        # A stage between may make the field in some tables only.
        return bool(others) and expected is None and not target.hidden.is_dropped

    def _in_no_table(self, target: Target, fields: Fields) -> StageError:
        hidden = target.hidden
        names = {*fields, *(name for each in self._catalog.columns.copy().values() for name in each)}
        tables = f"table of '{hidden.table}'" if hidden.table else "table"
        problem = (
            f"no {tables} has a field '{hidden.name}' to {hidden.verb}{did_you_mean(hidden.name, names)}"
        )
        advice = "set optional: true" if hidden.is_dropped else "remove it: optional excuses only some tables"
        return matches_nothing(problem, f"Correct the name, or {advice}")


def _lost(
    target: Target, place: str, path: Path, strangers: Iterable[Path], declared_in: str | None = None
) -> StageError:
    hidden = target.hidden
    names = sorted(name for each in strangers if is_plain_name(name := "/".join(each)))
    new = f"the new field {', '.join(map(repr, names[:3]))}" if names else "new fields"
    edits = [
        *(["If the file has lost its header, correct it"] if not names else []),
        f"If the field was renamed, {hidden.verb} the new name too, with optional: true",
        *(
            [f"If what is new is harmless, declare it in columnTypes of '{declared_in}'"]
            if declared_in
            else []
        ),
        f"If only some input has '{hidden.name}', set optional: true for it",
    ]
    problem = f"{place} lacks '{'/'.join(path)}' and has {new}, which the {hidden.verb} would miss"
    return matches_nothing(problem, ". ".join(edits)).at(target.stage)


def _strangers(
    batch: Batch, lines: pa.ChunkedArray | None, hidden: Path, paths: Sequence[Path]
) -> dict[Path, pa.Array | None]:
    """Of the paths with values: None for a companion of the hidden one, and for another where they are."""
    valued = {path: rows for path in paths if (rows := _has_value(batch, path)).true_count}
    if not valued:
        return {}
    has = _has_value(batch, hidden)
    if lines is None:
        # The records of one header all have the same fields.
        is_named = len(hidden) == 1 and hidden[0].lower() in folded(
            set(batch.column_names) - absent_in(batch)
        )
        return dict.fromkeys(valued) if is_named or has.true_count else dict(valued)
    return {
        path: None if pc.and_(rows, has).true_count or _any_has_null(lines.filter(rows), hidden) else rows
        for path, rows in valued.items()
    }


def _any_has_null(lines: pa.ChunkedArray, path: Path) -> bool:
    """Whether one of these lines of JSON has the key, with null for its value."""
    keys = "|".join((re.escape(f'"{each}"') if each.isascii() else '"') for each in path)
    likely = lines.filter(pc.match_substring_regex(lines, rf"(?:{keys})\s*:\s*null", ignore_case=True))
    return any(_is_null_at(json_values.parse(line.as_py()), folded(path)) for line in likely)


def _is_null_at(value: object, path: Path) -> bool:
    if isinstance(value, dict) and path:
        return any(key.lower() == path[0] and _is_null_at(each, path[1:]) for key, each in value.items())
    if isinstance(value, list) and path:
        return any(_is_null_at(each, path[1:]) for each in value)
    return value is None


def _has_value(batch: Batch, path: Path) -> pa.Array:
    """For each record, whether it has a value there, under any case of the names."""
    found = pa.repeat(False, batch.num_rows)
    for name in (each for each in batch.column_names if each.lower() == path[0].lower()):
        found = pc.or_(found, _is_filled(batch[name].combine_chunks(), folded(path[1:])))
    return found


def _is_filled(values: pa.Array, path: Path) -> pa.Array:
    if not path:
        return values.is_valid()
    if pa.types.is_struct(values.type) and path[0] in (names := folded(values.type.names)):
        return _is_filled(pc.struct_field(values, [names.index(path[0])]), path[1:])
    if _is_list(values.type) and path[0] == ITEM:
        parents = pc.list_parent_indices(values).filter(_is_filled(pc.list_flatten(values), path[1:]))
        return pc.is_in(pa.arange(0, len(values)), parents)
    return pa.repeat(False, len(values))


def _walk(field: pa.Field, above: Path = ()) -> Iterator[tuple[Path, pa.DataType]]:
    path = (*above, field.name)
    yield path, field.type
    if pa.types.is_struct(field.type):
        for member in field.type:
            yield from _walk(member, path)
    elif _is_list(field.type):
        yield from _walk(field.type.value_field.with_name(ITEM), path)


def _is_list(type_: pa.DataType) -> bool:
    return bool(pa.types.is_list(type_) or pa.types.is_large_list(type_))


def _is_text(type_: pa.DataType) -> bool:
    return type_ in (pa.json_(), pa.string(), pa.large_string())


def _is_related(one: Path, other: Path) -> bool:
    """Whether one lies within the other."""
    length = min(len(one), len(other))
    return folded(one[:length]) == folded(other[:length])


def _checksum(path: Path) -> int:
    return zlib.crc32("\0".join(folded(path)).encode(errors="replace"))


def _learn(known: dict[int, None], paths: Iterable[Path]) -> None:
    known.update(dict.fromkeys(sorted(map(_checksum, paths))))
    while len(known) > _MOST_COMPANIONS:
        del known[next(iter(known))]


def _shapes_query(path: Path, type_: str) -> str:
    """Whether a document has the path, and its keys at each level. One that ends in null tells nothing."""
    pointers = ["''", *(json_sql.pointer("/".join(path[:depth])) for depth in range(1, len(path) + 1))]
    ends = [
        f"json_type(document, {at}) = 'null'"
        + (f" OR json_type(document, {at}) = 'ARRAY'" if each.isdigit() else "")
        + f" AND NOT json_exists(document, {inner})"
        for each, at, inner in zip(path, pointers, pointers[1:], strict=False)
    ]
    text = f"CAST({'to_json(value)' if is_nested(type_) else 'value'} AS VARCHAR)"
    return f"""
        SELECT DISTINCT json_exists(document, {pointers[-1]}) AS has,
               [{", ".join(f"json_keys(document, {at})" for at in pointers[:-1])}] AS keys
        FROM (SELECT TRY_CAST(lower({text}) AS JSON) AS document FROM batch)
        WHERE document IS NOT NULL AND ({" OR ".join(ends)}) IS NOT TRUE
    """
