"""What lies beside a file, above its header or in its folder's name, and must not change its records."""

import gzip
import json
from datetime import UTC, datetime

import duckdb
import fastavro
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from headrace.api.errors import StageError
from headrace.stages.formats.notation import why_misordered
from tests.stages.files.harness import lines


def parquet(lake, name, **columns):
    pq.write_table(pa.table(columns), lake.put(name, b""))


def commit(lake, version, *actions):
    lake.put(f"t/_delta_log/{version:020}.json", "".join(json.dumps(each) + "\n" for each in actions))


@pytest.mark.parametrize("path", ["app.jsonl", "app.jsonl*"])
@pytest.mark.parametrize("share", [0.005, 0.5, 1])
def test_a_log_that_is_met_while_it_is_compressed_is_read_once(lake, path, share):
    live = lake.put("app.jsonl", lines(*range(1000)))
    first = lake.read(path)
    rotated = lake.append("app.jsonl", lines(1000)).rename(live.with_name("app.jsonl.1"))
    lake.put("app.jsonl", lines(1001))
    packed = gzip.compress(rotated.read_bytes())
    lake.put("app.jsonl.1.gz", packed[: int(len(packed) * share)])
    second = lake.read(path, first)
    assert (sorted(second.column("n")), second.unparsed) == ([1000, 1001], [])
    lake.put("app.jsonl.1.gz", packed)
    rotated.unlink()
    assert lake.read(path, second).rows == []


def test_a_compressed_file_with_other_records_than_its_namesake_is_read(lake):
    lake.put("in/a.jsonl", lines(1, 2))
    lake.put("in/a.jsonl.gz", gzip.compress(lines(1, 3).encode()))
    assert lake.read("in").column("n") == [1, 2, 1, 3]


def test_a_delta_table_is_the_files_that_its_log_names(lake):
    for number, name in enumerate(["old", "new", "aborted"]):
        parquet(lake, f"t/k=a%3Ab/{name}.parquet", n=[number])
    old, new = ({"path": f"k=a%253Ab/{name}.parquet"} for name in ("old", "new"))
    commit(lake, 0, {"add": old})
    first = lake.read("t")
    assert first.rows == [{"n": 0, "k": "a:b"}]
    commit(lake, 1, {"remove": old}, {"add": new})
    with pytest.raises(StageError, match="Set read: All"):
        lake.read("t", first)
    assert lake.read("t", read="All").column("n") == [1]
    (lake.root / f"t/_delta_log/{0:020}.json").unlink()
    with pytest.raises(StageError, match="cannot be followed"):
        lake.read("t", read="All")
    parquet(lake, f"t/_delta_log/{1:020}.checkpoint.parquet", add=[new, None], remove=[None, old])
    assert lake.read("t/k=a%3Ab", read="All").column("n") == [1]
    commit(lake, 2, {"add": new | {"deletionVector": {"cardinality": 1}}})
    with pytest.raises(StageError, match="marks rows as deleted"):
        lake.read("t", read="All")


def test_a_folder_wins_over_a_column_of_its_name_and_the_other_value_is_kept(lake):
    parquet(lake, "t/k=01/a.parquet", k=[1, 2, None])
    assert lake.read("t").rows == [{"k": 1, "k_2": None}, {"k": 1, "k_2": 2}, {"k": 1, "k_2": None}]
    assert "k_2" in lake.context.catalog.repeats
    parquet(lake, "u/at=2026-01-01 10%3A00%3A00/a.parquet", at=[at := datetime(2026, 1, 1, 10, tzinfo=UTC)])
    assert lake.read("u").rows == [{"at": at}]
    lake.put("v/k=x/a.csv", "k,n\n1,2\n")
    assert lake.read("v").rows == [{"k": "x", "n": 2, "k_2": 1}]


def test_the_metadata_that_a_file_has_goes_on_as_fields(lake):
    lake.put("a.jsonl", '{"n": 1, "_hr_op": "delete", "_hr_source": "first.csv"}\n')
    lake.write(*lake.read("a.jsonl").batches)
    assert json.loads(lake.text()) == {"n": 1, "hr_op": "delete", "hr_source": "first.csv"}


def test_brackets_are_a_name_if_a_file_has_it(lake):
    lake.put("r1.jsonl", lines(1))
    assert lake.read("r[1].jsonl").column("n") == [1]
    lake.put("r[1].jsonl", lines(2))
    assert lake.read("r[1].jsonl").column("n") == [2]


@pytest.mark.parametrize("path", ["in", "in/*.xlsx"])
def test_a_statement_is_read_below_its_labels_and_beside_its_lock_file(lake, path):
    book = openpyxl.Workbook()
    for row in (["Konto:", "DE12"], ["Von:", "01.01.2026"], [], ["Tag", "Text", "Betrag"], ["Mo", "a", 10]):
        book.active.append(row)
    book.save(lake.put("in/a.xlsx", b""))
    lake.put("in/~$a.xlsx", "owner")
    lake.put("a.csv", "Konto:;DE12\nVon:;01.01.2026\nBis:;31.01.2026\n\nTag;Text;Betrag\nMo;a;10\n")
    for read in (lake.read(path), lake.read("a.csv")):
        assert (read.rows, read.unparsed) == ([{"Tag": "Mo", "Text": "a", "Betrag": 10}], [])


@pytest.mark.parametrize("names", [["Doe, Jane"], ["Doe,Jane", "Roe,Rick"]])
def test_the_header_of_one_column_with_commas_is_no_title(lake, names):
    lake.put("a.csv", "\n".join(["name", *names, ""]))
    assert len(lake.read("a.csv").unparsed) == len(names)
    assert lake.read("a.csv", delimiter=";").column("name") == names


@pytest.mark.parametrize(
    "label", ["Razem", "I alt", "Yhteensä", "ÖSSZESEN", "Genel Toplam", "Σύνολο", "합계"]
)
def test_a_total_in_another_language(lake, label):
    lake.put("a.csv", f"k;n\na;100\nb;200\n{label};300\n")
    assert lake.read("a.csv", totalRows="Skip").column("n") == [100, 200]


def test_declared_columns_of_json_match_in_any_case(lake):
    lake.put(
        "a.jsonl", '{"price": 1}\n{"Price": 2}\n{"PRICE" : 3, "a ü.": 5}\n{"price": 4, "Price": 0}\n{}\n'
    )
    columns = [{"name": "price", "type": "BIGINT"}, {"name": "A Ü.", "type": "BIGINT"}]
    read = lake.read("a.jsonl", columns=columns)
    assert [each and int(each) for each in read.column("price")] == [1, 2, 3, 4, None]
    assert int(read.column("A Ü.")[2]) == 5


def test_a_blank_line_may_precede_the_declaration_of_xml(lake):
    lake.put("a.xml", '\r\n<?xml version="1.0" encoding="latin-1"?><r><o><n>é</n></o></r>'.encode("latin-1"))
    assert lake.read("a.xml").rows == [{"n": "é"}]


def test_a_duration_keeps_its_nanoseconds_in_text(lake):
    lake.write({"d": pa.array([1_000_000_001, -5, 26 * 3600 * 10**9, 10**7, None], pa.duration("ns"))})
    written = [json.loads(line)["d"] for line in lake.text().splitlines()]
    assert written == ["00:00:01.000000001", "-00:00:00.000000005", "26:00:00", "00:00:00.01", None]


def test_avro_takes_maps(lake):
    kind = pa.map_(pa.int32(), pa.struct({"tags": pa.large_list(pa.large_string())}))
    lake.write({"m": pa.array([[(1, {"tags": ["a"]}), (2, None)], [], None], kind)}, format="avro")
    with lake.files()[0].open("rb") as file:
        assert [each["m"] for each in fastavro.reader(file)] == [{"1": {"tags": ["a"]}, "2": None}, {}, None]


@pytest.mark.parametrize(
    "values",
    [
        ("2026-01-02 11:00 AM", "2026-01-02 09:00 PM"),
        ("2026年9月1日", "2026年10月11日"),
        ("2026. 9. 1.", "2026. 10. 11."),
        ("19. 1. 2026", "20. 1. 2026"),
        ("12/2025", "01/2026"),
        ("Jan 2026", "Feb 2026"),
        ("10/Oct/2025:13:55:36 +0000", "09/Jan/2026:13:55:36 +0000"),
    ],
)
def test_dates_that_do_not_sort_as_text_are_given_a_format_that_reads_them(values):
    pattern = why_misordered("d", values, is_csv=True).split('"')[1]
    assert duckdb.connect().execute(
        "SELECT strptime($1, $3) < strptime($2, $3)", [*values, pattern]
    ).fetchone() == (True,)


@pytest.mark.parametrize(
    "values", [("2026年09月01日", "2026年10月01日"), ("Room 12", "Room 14"), ("1/12", "3/16")]
)
def test_other_text_may_be_ordered(values):
    assert why_misordered("d", values, is_csv=True) is None
