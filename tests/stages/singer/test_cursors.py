from headrace.plugin.origin import Cursor
from headrace.stages.connectors.singer.sync import Bookmarks


def test_history_gets_the_usual_bookmarks_and_nothing_else_of_a_taps_state():
    marks = {
        "orders": {"replication_key": "id", "replication_key_value": 7, "access_token": "abc"},
        "unkeyed": {"replication_key_value": "x"},
        "wal": {"lsn": 12},
        "binlog": {"log_file": "bin.1", "log_pos": 4},
        "own": {"refresh_token": "abc"},
        "odd": "abc",
    }
    assert list(Bookmarks.initial({"bookmarks": marks}).cursors()) == [
        Cursor("orders", "7", "id"),
        Cursor("unkeyed", "x", "*"),
        Cursor("wal", "12", None),
        Cursor("binlog", "bin.1:4", None),
    ]
