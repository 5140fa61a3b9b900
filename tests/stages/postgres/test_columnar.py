"""Many logged changes are decoded a column at a time. They must come out as they do one by one."""

import struct
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace.api.errors import StageError
from headrace.plugin.tables import TableInfo
from headrace.stages.connectors.postgres.read import changes
from headrace.stages.connectors.postgres.read.changes import Cells, is_plain
from headrace.stages.database.read.changelog import Demand, Marker
from tests.stages.postgres.harness import LOGGED

NAMES = ["skipped", "id", "note", "other"]
INFO = TableInfo(name="public.t", keys=("id",), changelog=True, types=tuple((n, "text") for n in NAMES[1:]))
UNCHANGED = ...


def message(head, *values):
    def cell(value):
        if isinstance(value, str):
            return b"t" + struct.pack(">I", len(value.encode())) + value.encode()
        return b"n" if value is None else b"u"

    return head[:1] + b"\0\0\0\7" + head[1:] + struct.pack(">H", len(values)) + b"".join(map(cell, values))


def drained(messages, many):
    gathered = changes.Changes(INFO, NAMES, None, Marker(Demand(position=True)), filtered=False)
    for number, each in enumerate(messages):
        gathered.take(each, (7, 2 * number, 0))
    with patch.object(changes, "MANY", many):
        return [(batch.schema.metadata, batch.to_pylist()) for batch in gathered.drain()]


KEYS = st.sampled_from("123")
VALUES = st.none() | st.text("ntu\té", max_size=4) | st.sampled_from(["x" * 117, "y" * 70_000])
PLAIN = st.builds(message, st.sampled_from([b"IN", b"UN", b"DK", b"DO"]), VALUES, KEYS, VALUES, VALUES)
CELLS = VALUES | st.just(UNCHANGED)
LACKING = st.builds(message, st.just(b"UN"), CELLS, KEYS, st.just(UNCHANGED), CELLS)


@given(st.lists(PLAIN, min_size=1, max_size=8))
def test_both_ways_give_the_same_batches(messages):
    assert all(map(is_plain, messages))
    assert Cells(messages, len(NAMES)).regular
    assert drained(messages, 1) == drained(messages, 100)


@given(LACKING)
def test_an_update_that_leaves_a_value_out_is_not_plain(lacking):
    assert not is_plain(lacking)


def test_a_value_that_is_left_out_comes_from_a_plain_message_before_it():
    messages = [message(b"IN", None, "1", "long", "a"), message(b"UN", None, "1", UNCHANGED, "b")]
    ((_, rows),) = drained(messages, 1)
    assert [(row["note"], row["other"]) for row in rows] == [("long", "a"), ("long", "b")]


def test_a_message_that_is_cut_off_does_not_borrow_from_the_next():
    whole = message(b"IN", "a", "1", None, "12345")
    for length in range(1, len(whole)):
        for messages in ([whole[:length], whole], [whole, whole[:length]]):
            with pytest.raises(StageError, match="malformed"):
                drained(messages, 1)


@pytest.mark.server("postgres")
def test_a_large_backlog_arrives_whole(pair):
    pair.source.run("CREATE TABLE t (id int PRIMARY KEY, v text, n numeric(8,2))")
    pair.wire(LOGGED).run()
    pair.source.run(f"""
        INSERT INTO t SELECT i, nullif(repeat('menu é', i % 70), ''), i / 7.0
        FROM generate_series(1, {changes.MANY}) i;
        UPDATE t SET n = 'NaN' WHERE id % 500 = 0; UPDATE t SET v = '' WHERE id % 3 = 0;
        DELETE FROM t WHERE id % 7 = 0
    """)
    pair.run()
    assert pair.target.text("t", ["id", "v", "n"]) == pair.source.text("t", ["id", "v", "n"])
