"""A delivery replaces an output whole, and takes nothing away that it does not stand for."""

import re
import subprocess

import pytest

from headrace.analysis.issues import InvalidError
from headrace.api.job import BACKFILL_LABEL
from tests.support.command import HEADRACE
from tests.support.deliveries import COUNT, deliver, errors, ids, only, pipeline, refusal
from tests.support.engine import Rig

DEDUPE = {"type": "dedupe", "config": {"keys": ["id"]}}
BY_DAY = {"mode": "ReplacePartitions", "partitionBy": ["day"]}


def with_history(spec, lane, **written):
    config = {"path": "history", **written}
    history = {"name": "history", "type": "files.write", "inputs": [lane], "config": config}
    return {"stages": [*spec["stages"], history]}


@pytest.mark.parametrize("written", [{"mode": "Replace"}, BY_DAY])
def test_dedupe_takes_each_delivery_that_replaces_by_itself(tmp_path, written):
    deliver(tmp_path, "in/a.jsonl", 1, 2, 2, day=1)
    rig = Rig(tmp_path, with_history(pipeline(DEDUPE, read="New", **written), "s0.duplicates")).run()
    deliver(tmp_path, "in/b.jsonl", 1, 2, 3, 3, day=1)
    assert (ids(rig.run().run()), ids(rig, "history")) == ([1, 2, 3], [2, 3])


def test_dedupe_cannot_both_remember_and_forget(tmp_path):
    deliver(tmp_path, "in/a.jsonl", 1)
    spec = pipeline(DEDUPE, read="New", mode="Replace")
    with pytest.raises(InvalidError, match="a dedupe stage of its own"):
        Rig(tmp_path, with_history(spec, "s0")).run()
    spec["stages"].append({"name": "other", "inputs": ["in"], **DEDUPE})
    rig = Rig(tmp_path, with_history(spec, "other")).run()
    deliver(tmp_path, "in/b.jsonl", 1, 2)
    assert (ids(rig.run()), ids(rig, "history")) == ([1, 2], [1, 2])


def test_windows_that_stay_open_replace_nothing(tmp_path):
    def hourly(**options):
        window = {"window": {"type": "Tumbling", "size": "1h"}, "groupBy": ["day"], **options}
        summed = {"type": "aggregate", "config": {"fields": [{"name": "id", "expr": "sum(id)"}], **window}}
        spec = pipeline(summed, read="New", **BY_DAY)
        spec["stages"][0]["config"]["eventTime"] = {"field": "at"}
        return spec

    rig = Rig(tmp_path, hourly(), job={"schedule": {"cron": "@daily"}})
    with pytest.raises(InvalidError, match="set closeAtEnd: true here"):
        rig.run()
    rig.pipeline = hourly(closeAtEnd=True)
    for day in (1, 2):
        for hour in (1, 2):
            at = f"2020-01-0{day}T0{hour}:00:00Z"
            deliver(tmp_path, f"in/{day}{hour}.jsonl", 10 * day + hour, day=day, at=at)
        rig.run()
    assert ids(rig) == [11, 12, 21, 22]


def test_a_delivery_that_grew_is_whole_beside_a_history_too(tmp_path):
    deliver(tmp_path, "in/a.jsonl", 1)
    spec = pipeline(read="New", mode="Replace")
    rig = Rig(tmp_path, with_history(spec, "in")).run()
    deliver(tmp_path, "in/a.jsonl", 1, 2)
    assert (refusal(rig).reason, ids(rig), ids(rig, "history")) == ("RepeatedRecords", [1], [1])
    rig.pipeline = with_history(spec, "in", mode="Append")
    assert (ids(rig.run()), ids(rig, "history")) == ([1, 2], [1, 1, 2])


@pytest.mark.parametrize("read", ["All", "New"])
@pytest.mark.parametrize("loss", ["removed", "removed earlier", "rewritten"])
@pytest.mark.parametrize("agrees", [False, True])
def test_an_edit_to_replace_stops_before_it_deletes_the_only_copy(tmp_path, read, loss, agrees):
    deliver(tmp_path, "in/a.jsonl", 1)
    deliver(tmp_path, "in/b.jsonl", 2)
    rig = Rig(tmp_path, pipeline()).run()
    if loss == "rewritten":
        deliver(tmp_path, "in/a.jsonl", 3)
    else:
        (tmp_path / "in/a.jsonl").unlink()
    if loss == "removed earlier":
        rig.run()
    rig.pipeline = pipeline(read=read, mode="Replace")
    first, second = refusal(rig), refusal(rig)
    assert (first.reason, first.message, ids(rig)) == ("InputGone", second.message, [1, 2])
    deliver(tmp_path, "in/a.jsonl", 3)
    expected = [2, 3] if read == "All" else [3]
    if agrees:
        rig.job = {"discardOffsets": re.findall("add '(.*?)'", first.message)}
        assert ids(rig.run()) == expected
    else:
        rig.pipeline["stages"][1]["config"]["path"] = "latest"
        assert (ids(rig.run()), ids(rig, "latest")) == ([1, 2], expected)


def test_the_edit_that_a_second_full_load_names_is_the_only_one(tmp_path):
    deliver(tmp_path, "in/a.jsonl", 1)
    rig = Rig(tmp_path, pipeline(read="All")).run()
    deliver(tmp_path, "in/a.jsonl", 2)
    assert "set mode: Replace" in refusal(rig).message
    rig.pipeline = pipeline(read="All", mode="Replace")
    assert ids(rig.run()) == [2]


def test_an_edit_to_replace_goes_on_if_the_input_is_whole_and_then_follows_it(tmp_path):
    deliver(tmp_path, "in/a.jsonl", 1)
    deliver(tmp_path, "in/b.jsonl", 2)
    rig = Rig(tmp_path, pipeline()).run()
    (tmp_path / "in/a.jsonl").rename(tmp_path / "in/moved.jsonl")
    deliver(tmp_path, "in/b.jsonl", 2, 3)
    rig.pipeline = pipeline(read="All", mode="Replace")
    assert ids(rig.run()) == [1, 2, 3]
    (tmp_path / "in/moved.jsonl").unlink()
    assert ids(rig.run()) == [2, 3]


@pytest.mark.parametrize(("is_outdated", "expected"), [(False, [1, 4, 5]), (True, [4, 5])])
def test_a_corrected_file_does_not_replace_the_files_beside_it(tmp_path, is_outdated, expected):
    (tmp_path / "in").mkdir()
    for name, number in {"day=1/a": 1, "day=1/b": 2, "day=2/a": 3}.items():
        deliver(tmp_path, f"in/{name}.jsonl", number)
    rig = Rig(tmp_path, pipeline(read="New", **BY_DAY)).run()
    deliver(tmp_path, "in/day=2/a.jsonl", 4)
    assert ids(rig.run()) == [1, 2, 4]
    deliver(tmp_path, "in/day=1/b.jsonl", 5)
    assert ("set read: All" in refusal(rig).message, ids(rig)) == (True, [1, 2, 4])
    if is_outdated:
        (tmp_path / "in/day=1/a.jsonl").unlink()
    else:
        rig.pipeline = pipeline(read="All", **BY_DAY)
    assert ids(rig.run()) == expected


@pytest.mark.parametrize(
    ("read", "between", "expected"), [("New", (), []), ("New", (COUNT,), [0]), (None, (), [1])]
)
def test_a_delivery_with_only_a_header_is_an_empty_one(tmp_path, read, between, expected):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.csv").write_text("id\n1\n")
    rig = Rig(tmp_path, pipeline(*between, read=read, mode="Replace")).run()
    (tmp_path / "in/b.csv").touch()
    assert ids(rig.run()) == [1]
    (tmp_path / "in/b.csv").write_text("id\n")
    assert (ids(rig.run()), ids(rig.run())) == (expected, expected)


def by_month(folder, *months):
    (folder / "in").mkdir(exist_ok=True)
    for month in months:
        deliver(folder, f"in/month={month}/a.jsonl", int(month))


LATEST = {"type": "aggregate", "config": {"fields": [{"name": "id", "expr": "max(month)"}]}}
COPIED = {"type": "sql", "config": {"query": 'SELECT id, month FROM "in"'}}


@pytest.mark.parametrize(
    ("between", "type_", "expected"),
    [
        ((LATEST,), "INT", [10]),
        ((LATEST,), "VARCHAR", ["9"]),
        ((COPIED, LATEST), "INT", [10]),
        ((only("month >= '9'"),), "INT", [9, 10]),
    ],
)
def test_numbers_in_folder_names_are_not_ordered_as_text(tmp_path, between, type_, expected):
    by_month(tmp_path, "9", "10")
    rig = Rig(tmp_path, pipeline(*between, read="All", mode="Replace"))
    assert "columnTypes" in refusal(rig).message
    rig.pipeline["stages"][0]["config"]["columnTypes"] = [{"name": "month", "type": type_}]
    assert ids(rig.run()) == expected


@pytest.mark.parametrize(
    ("months", "where", "expected"),
    [
        (["007", "9", "10"], "true", ["007", "10", "9"]),
        (["9", "10"], "month = '9'", ["9"]),
        (["9", "10"], "month::INT > 9", ["10"]),
        (["08", "09", "10"], "month >= '09'", ["09", "10"]),
    ],
)
def test_numbers_in_folder_names_stay_text_where_that_does_no_harm(tmp_path, months, where, expected):
    by_month(tmp_path, *months)
    rig = Rig(tmp_path, pipeline(only(where))).run()
    assert sorted(each["month"] for each in rig.lines("out")) == expected


def test_a_file_that_lost_its_name_is_not_read_again_under_a_third(tmp_path):
    deliver(tmp_path, "in/a.jsonl", 1)
    rig = Rig(tmp_path, pipeline()).run()
    (tmp_path / "in/a.jsonl").rename(tmp_path / "away.jsonl")
    deliver(tmp_path, "in/a.jsonl", 2)
    rig.run().run()
    deliver(tmp_path, "in/a.1.jsonl", 1, 3)
    assert ids(rig.run()) == [1, 1, 2, 3]
    (tmp_path / "away.jsonl").rename(tmp_path / "in/monday.jsonl")
    assert ids(rig.run()) == [1, 1, 2, 3]


class Dated(Rig):
    date = "2026-12-01"

    def grant(self, instance=0):
        for checkpoint in self.checkpoints.by_instance.values():
            run = checkpoint.spec.run.but(date=self.date)
            self.store.swap(checkpoint.but(spec=checkpoint.spec.but(run=run)))
        return super().grant(instance)


@pytest.mark.parametrize(
    ("read", "edit", "expected"),
    [(None, {}, [1, 2, 3]), ("All", {"read": "New", **BY_DAY}, [2, 3])],
)
def test_a_late_record_does_not_replace_the_partition_of_another_date(tmp_path, read, edit, expected):
    deliver(tmp_path, "2026-12-01/a.jsonl", 1, day=1)
    deliver(tmp_path, "2026-12-02/a.jsonl", 2, day=1)
    deliver(tmp_path, "2026-12-02/b.jsonl", 3, day=2)
    options = {"path": "${{run.date}}", "partitionBy": ["day"]}
    rig = Dated(tmp_path, pipeline(read=read, **options | BY_DAY)).run().run()
    rig.date = "2026-12-02"
    rig.use_state("second date")
    assert ("files of another date" in refusal(rig).message, ids(rig)) == (True, [1])
    rig.pipeline = pipeline(**options | edit)
    assert ids(rig.run()) == expected


class Backfill(Dated):
    def _job(self, instances):
        job = super()._job(instances)
        return job.but(metadata=job.metadata.but(labels={BACKFILL_LABEL: "daily"}))


def test_a_backfill_does_not_append_a_date_again_unasked(tmp_path):
    def backfill(name, day):
        rig = Backfill(tmp_path, pipeline(path="${{run.date}}"), lineage=name)
        rig.use_state(name)
        rig.date = f"2026-12-0{day}"
        deliver(tmp_path, f"{rig.date}/a.jsonl", day)
        return rig

    backfill("first", 1).run()
    backfill("second", 2).run()
    rig = backfill("third", 1)
    assert (refusal(rig).reason, refusal(rig).reason, ids(rig)) == (*["RepeatedRecords"] * 2, [1, 2])
    rig.pipeline = pipeline(path="${{run.date}}", mode="Append")
    assert ids(rig.run()) == [1, 1, 2]


def test_a_column_that_is_renamed_does_not_go_unread(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.csv").write_text("id,amount\n1,5\n")
    rig = Rig(tmp_path, pipeline())
    rig.pipeline["stages"][0]["config"]["columns"] = [
        {"name": each, "type": "INT"} for each in ("id", "amount")
    ]
    rig.run()
    (tmp_path / "in/b.csv").write_text("id,amount_eur\n2,6\n")
    assert ("did you mean 'amount_eur'?" in refusal(rig).message, ids(rig)) == (True, [1])
    rig.pipeline["optionalFields"] = ["amount"]
    assert ids(rig.run()) == [1, 2]


@pytest.mark.parametrize("name", ["0.csv", "2.csv"])
def test_each_file_of_a_lookup_must_have_its_key(tmp_path, name):
    deliver(tmp_path, "in/a.jsonl", 1, country="FR")
    (tmp_path / "names").mkdir()
    (tmp_path / "names/1.csv").write_text("country,name\nDE,Germany\n")
    (tmp_path / "names" / name).write_text("code,name\nFR,France\n")
    config = {"file": {"path": "names"}, "keys": [{"field": "country"}], "fields": [{"name": "name"}]}
    rig = Rig(tmp_path, pipeline({"type": "lookup", "config": config}))
    assert f"no column 'country' in '{name}'" in refusal(rig).message
    (tmp_path / "names" / name).write_text("country,name\nFR,France\n")
    assert rig.run().lines("out")[0]["name"] == "France"


@pytest.mark.parametrize("command", [["up", "--once"], ["run", "--job", "j1"]])
def test_a_job_that_would_append_what_another_replaces_is_not_started(tmp_path, command):
    upstream = {"path": "in", "read": "All"}, {"path": "mid", "mode": "Replace"}
    errors(tmp_path, upstream, ({"path": "mid"}, {"path": "out"}))
    (lake := tmp_path / "volumes/lake").mkdir(parents=True)
    deliver(lake, "in/a.jsonl", 1)
    deliver(lake, "mid/a.jsonl", 1)
    result = subprocess.run([*HEADRACE, *command, tmp_path], capture_output=True, text=True, check=False)
    assert (result.returncode, (lake / "out").exists()) == (1, False)
    assert "the Job 'j0' replaces the files" in result.stderr
