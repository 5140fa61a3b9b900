"""Runs code that sees groups of records when the run ends. They come in the order of their first records."""

import pickle
import sqlite3
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from copy import deepcopy
from itertools import groupby, product
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from headrace.api.errors import StageError
from headrace.plugin.batch import Batch, Rejected
from headrace.plugin.code.config import BaseCodeConfig
from headrace.plugin.code.emitters import Emitter, Record
from headrace.plugin.code.faults import CODE_FAILED, without_a_record
from headrace.plugin.code.roles import Aggregator, Joiner, Reducer
from headrace.plugin.code.running import C, RunningCode, refused, renumbered
from headrace.plugin.code.shapes import input_types
from headrace.plugin.context import Context
from headrace.plugin.processor import Output


class Place(NamedTuple):
    batch: int
    row: int


_Finder = Callable[[], Iterable[Place]]
# A call of the code, which takes the emitter last, and where to find the records that it is about.
_Call = tuple[Callable[..., None], tuple[Any, ...], _Finder]


class Spool:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._batches = 0
        self._refused: set[Place] = set()
        self._database = sqlite3.connect(folder / "groups.db")
        self._database.executescript(
            """
            PRAGMA journal_mode = OFF;
            PRAGMA synchronous = OFF;
            CREATE TABLE members (grp INTEGER, input TEXT, batch INTEGER, row INTEGER, record BLOB);
            CREATE INDEX by_group ON members (grp, input);
            """
        )

    def add(self, input_: str, batch: Batch, members: Iterable[tuple[int, int, Record]]) -> None:
        """Each member is a group, a row of the batch, and that row's record."""
        self._batches += 1
        with pa.ipc.new_stream(self._folder / f"{self._batches}.arrow", batch.schema) as writer:
            writer.write_table(batch)
        rows = ((group, input_, self._batches, row, pickle.dumps(record)) for group, row, record in members)
        with self._database:
            self._database.executemany("INSERT INTO members VALUES (?, ?, ?, ?, ?)", rows)

    def members(self, group: int, input_: str) -> Iterator[tuple[Place, Record]]:
        query = "SELECT batch, row, record FROM members WHERE grp = ? AND input = ? ORDER BY rowid"
        for batch, row, record in self._database.execute(query, (group, input_)):
            yield Place(batch, row), pickle.loads(record)

    def as_entered(self, places: Iterable[Place]) -> Iterator[Batch]:
        """Each record only once, though it may be in several groups that fail."""
        new = sorted(set(places) - self._refused)
        self._refused.update(new)
        for number, alike in groupby(new, key=lambda place: place.batch):
            with pa.OSFile(str(self._folder / f"{number}.arrow")) as file:
                yield pa.ipc.open_stream(file).read_all().take([place.row for place in alike])

    def close(self) -> None:
        self._database.close()


class _Spooling(RunningCode[C]):
    def __init__(self, code: C, config: BaseCodeConfig, context: Context) -> None:
        super().__init__(code, config, context)
        self._spool = Spool(context.scratch)
        self._groups: dict[Hashable, int] = {}

    @abstractmethod
    def _keys(self, input_: str, record: Record) -> list[Hashable]: ...

    @abstractmethod
    def _calls(self, key: Hashable, group: int) -> Iterator[_Call]: ...

    def _input_types(self) -> Mapping[str, pa.DataType]:
        return {}

    def _process(self, input_: str | None, batch: Batch) -> Output:
        emit = Emitter((), self._context)
        members = [
            (self._groups.setdefault(key, len(self._groups)), row, record)
            for row, record in enumerate(self._records(batch))
            for key in emit.attempt(row, self._keys, input_ or "", record) or ()
        ]
        self._spool.add(input_ or "", batch, members)
        return refused(batch, emit)

    def finish(self) -> Iterator[Output]:
        emit, places = Emitter(self._lanes, self._context), list[_Finder]()
        for key, group in self._groups.items():
            for call, arguments, find in self._calls(key, group):
                emit.attempt(len(places), call, *arguments, emit)
                places.append(find)
                if max(len(places), *map(len, emit.emitted.values())) >= self._context.batch_size:
                    yield self._output(emit, places)
                    emit, places = Emitter(self._lanes, self._context), []
        yield self._output(emit, places)

    def _output(self, emit: Emitter, places: list[_Finder]) -> Output:
        shaped = self._shaper.shape(emit, self._input_types())
        errors = [
            Rejected(records, failure.code, failure.message)
            for failure, calls in shaped.failed.items()
            for records in self._spool.as_entered(place for call in calls for place in places[call]())
        ]
        return Output({lane: renumbered(batch) for lane, batch in shaped.lanes.items()}, errors)

    def close(self) -> None:
        self._spool.close()
        super().close()


class Aggregating(_Spooling[Aggregator[Any]]):
    def _keys(self, input_: str, record: Record) -> list[Hashable]:
        return _distinct(self._code.group_by(record))

    def _calls(self, key: Hashable, group: int) -> Iterator[_Call]:
        records = (record for _, record in self._spool.members(group, ""))
        yield self._code.aggregate, (key, records), lambda: (at for at, _ in self._spool.members(group, ""))


class Joining(_Spooling[Joiner[Any]]):
    def __init__(self, code: Joiner[Any], config: BaseCodeConfig, context: Context) -> None:
        super().__init__(code, config, context)
        self._types: dict[str, set[pa.DataType]] = {}

    def _process(self, input_: str | None, batch: Batch) -> Output:
        for name, type_ in input_types(batch).items():
            self._types.setdefault(name, set()).add(type_)
        return super()._process(input_, batch)

    def _input_types(self) -> Mapping[str, pa.DataType]:
        return {name: next(iter(types)) for name, types in self._types.items() if len(types) == 1}

    def _keys(self, input_: str, record: Record) -> list[Hashable]:
        keys = _distinct(self._code.join_keys(input_, record)) or [None]
        return [
            _Alone(key) if key is None or (isinstance(key, tuple) and None in key) else key for key in keys
        ]

    def _calls(self, key: Hashable, group: int) -> Iterator[_Call]:
        found = {name: list(self._spool.members(group, name)) for name in self._config.named_inputs() or ()}
        if not all(found[name] for name in self._config.required_inputs()):
            return
        present = {name: members for name, members in found.items() if members}
        for combination in product(*present.values()):
            # A record is in many combinations, and the code may change it.
            records = {name: deepcopy(record) for name, (_, record) in zip(present, combination, strict=True)}
            places = [place for place, _ in combination]
            yield self._code.merge, (key.key if isinstance(key, _Alone) else key, records), places.copy


class Reducing(RunningCode[Reducer[Any]]):
    def __init__(self, code: Reducer[Any], config: BaseCodeConfig, context: Context) -> None:
        super().__init__(code, config, context)
        self._totals: dict[Hashable, Any] = {}

    def _process(self, input_: str | None, batch: Batch) -> Output:
        emit = Emitter((), self._context)
        for row, record in enumerate(self._records(batch)):
            emit.attempt(row, self._add, record)
        return refused(batch, emit)

    def _add(self, record: Record) -> None:
        keys = _distinct(self._code.group_by(record))
        self._totals |= {key: self._code.add(self._totals.get(key), record) for key in keys}

    def finish(self) -> Iterator[Output]:
        totals, size = list(self._totals.items()), self._context.batch_size
        for start in range(0, len(totals), size):
            emit = Emitter(self._lanes, self._context)
            with without_a_record(self._context):
                for key, total in totals[start : start + size]:
                    self._code.result(key, total, emit)
            yield self._of_no_record(emit)


class _Alone:
    """A key that equals no other."""

    def __init__(self, key: Hashable) -> None:
        self.key = key


def _distinct(keys: Iterable[Hashable]) -> list[Hashable]:
    # Text would be taken for a key a character, and a tuple for a key a part.
    if isinstance(keys, str | bytes | tuple) or not isinstance(keys, Iterable):
        raise StageError("the code must yield its keys, or return a list of them", reason=CODE_FAILED)
    return list(dict.fromkeys(keys))
