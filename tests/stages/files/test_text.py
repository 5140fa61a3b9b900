"""From stored bytes to text: compression, encodings and the zeros of a truncated log."""

import bz2
import gzip
import io
import lzma
import re
import zlib

import pyarrow as pa
import pytest

from headrace.stages.formats.compression import Unpacked
from headrace.stages.formats.csv import layout as csv_layout
from tests.stages.files.harness import lines

PACKERS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lambda data: lzma.compress(data, preset=0),
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}
each_compression = pytest.mark.parametrize("ending", PACKERS)


@each_compression
def test_compressed_files_are_read_with_all_their_parts(lake, ending):
    pack = PACKERS[ending]
    lake.put(f"in/a.csv.{ending}", pack(b"n\n1\n") + pack(b"2\n"))
    lake.put(f"in/b.jsonl.{ending}", lines(3))
    lake.put("in/c.jsonl", pack(lines(4).encode()))
    lake.put(f"x.xml.{ending}", pack(b"<all><r><n>5</n></r></all>"))
    assert (lake.read("in").column("n"), lake.warnings) == ([1, 2, 3, 4], [])
    assert lake.read(f"x.xml.{ending}").column("n") == ["5"]


@each_compression
def test_a_cut_off_file_is_read_on_once_it_is_complete(lake, ending):
    whole = PACKERS[ending](lines(1, 2).encode()) + PACKERS[ending](lines(3).encode())
    lake.put("a.jsonl", whole[:-12])
    first = lake.read("a.jsonl")
    assert (first.column("n")[:2], "cut off" in first.unparsed[0].message) == ([1, 2], True)
    lake.put("a.jsonl", whole)
    assert first.column("n") + lake.read("a.jsonl", first).column("n") == [1, 2, 3]


@each_compression
def test_a_damaged_later_part_is_an_error(lake, ending):
    rest = PACKERS[ending](lines(2).encode())
    lake.put("a.jsonl", PACKERS[ending](lines(1).encode()) + b"\xff" + rest * 1000)
    read = lake.read("a.jsonl")
    assert (read.column("n"), "damaged" in read.unparsed[0].message) == ([1], True)


def test_a_cut_off_gzip_gives_every_whole_line_that_it_holds():
    """Release 0.1.0 read that far, and its offsets must be found again."""
    whole = gzip.compress(lines(*range(300)).encode())
    for length in range(20, len(whole)):
        held = zlib.decompressobj(31).decompress(whole[:length])
        assert Unpacked(io.BytesIO(whole[:length])).read(1 << 20).count(b"\n") == held.count(b"\n"), length


def test_a_disk_that_fails_is_not_taken_for_damage():
    class Failing(io.BytesIO):
        def read(self, size=-1):
            if size > 6:
                raise OSError("the disk has gone")
            return super().read(size)

    with pytest.raises(OSError, match="has gone"):
        Unpacked(Failing(bz2.compress(b"a"))).read(10)


@each_compression
def test_rotation_into_any_compression_repeats_nothing(lake, ending):
    lake.put("app.jsonl", lines(1))
    first = lake.read("app.jsonl")
    lake.put(f"app.jsonl.1.{ending}", PACKERS[ending](lines(1, 2).encode()))
    lake.put("app.jsonl", lines(3))
    assert lake.read("app.jsonl", first).column("n") == [2, 3]


@pytest.mark.parametrize(
    ("text", "encoding", "options"),
    [
        ("name\nŁukasz\n", "cp1250", {}),
        ("Łukasz\nBo\n", "cp1250", {}),
        ("Привет\n", "cp1251", {"format": "text"}),
        ("Привет\n", "cp1251", {"format": "text", "encoding": "utf-8"}),
        ("name\nÅsa\n", "utf-32-be", {}),
    ],
)
def test_no_encoding_is_guessed(lake, text, encoding, options):
    lake.put("a.csv", text.encode(encoding))
    read = lake.read("a.csv", **options)
    assert (read.rows, "set encoding" in read.unparsed[0].message) == ([], True)
    (row,) = lake.read("a.csv", **options | {"encoding": encoding}).rows
    assert [*row.values()] == text.split()[-1:]


@pytest.mark.parametrize("encoding", ["cp932", "utf-16"])
def test_a_character_may_lie_across_two_reads_and_hold_the_byte_of_a_separator(lake, small_blocks, encoding):
    names = ["ポ" * (number % 7) + "①" for number in range(200)]
    lake.put("a.csv", "".join(f"x|{name}\n" for name in ["name", *names]).encode(encoding))
    assert lake.read("a.csv", encoding=encoding).column("name") == names


def test_a_compression_that_is_not_read_is_named(lake):
    lake.put("a.txt.zst", b"\x50\x2a\x4d\x18\4\0\0\0abcd" + PACKERS["zst"](b"a\nb\n"))
    read = lake.read("a.txt.zst", format="text")
    assert (read.rows, "pzstd" in read.unparsed[0].message) == ([], True)


@pytest.mark.parametrize("marked", ["utf-8-sig", "utf-16", "utf-32"])
def test_a_byte_order_mark_counts_for_more_than_the_option(lake, marked):
    lake.put("a.csv", "name\nŁukasz\n".encode(marked))
    assert lake.read("a.csv", encoding="windows-1252").rows == [{"name": "Łukasz"}]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("second", ["Al", "Åsa"])
def test_setting_the_encoding_keeps_the_offsets(lake, pack, second):
    text = f"n,name\n1,{second}\n2,Bo\n3,Cy\n4,Éa\n"
    lake.put("a.csv", pack(text.encode("cp1252")))
    first = lake.read("a.csv")
    lake.put("a.csv", pack(f"{text}5,Öz\n".encode("cp1252")))
    later = lake.read("a.csv", first, encoding="windows-1252")
    assert later.rows == [{"n": 5, "name": "Öz"}]
    lake.put("a.csv", pack(f"{text}5,Öz\n6,Ün\n".encode("cp1252")))
    assert lake.read("a.csv", later, encoding="windows-1252").column("name") == ["Ün"]


def test_the_refused_rest_of_a_file_is_read_once_the_encoding_is_set(lake, monkeypatch):
    lake.put("a.csv", "år,n\nx,1\n".encode("cp1252"))
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(csv_layout, "_NOT_TEXT", re.compile("\0"))
        earlier_release.setattr(csv_layout, "distinct_names", lambda *_: ["år", "n"])
        first = lake.read("a.csv")
    lake.append("a.csv", "x,2\n")
    refused = lake.read("a.csv", first)
    assert (first.column("n"), refused.rows, len(refused.unparsed)) == ([1], [], 1)
    assert lake.read("a.csv", refused, encoding="windows-1252").rows == [{"år": "x", "n": 2}]


@pytest.mark.parametrize("zeros", [2, 70_000, 40 << 20])
@pytest.mark.parametrize("options", [{}, {"format": "text"}, {"format": "csv", "header": False}])
def test_the_zeros_of_a_truncated_log_are_passed_over(lake, zeros, options):
    lake.put("plain.jsonl", lines(1, 2, 3))
    with lake.put("app.jsonl", "").open("r+b") as log:
        log.seek(zeros)
        log.write(lines(1, 2).encode())
    first = lake.read("app.jsonl", **options)
    lake.append("app.jsonl", lines(3))
    later = lake.read("app.jsonl", first, **options)
    assert (first.rows + later.rows, first.unparsed) == (lake.read("plain.jsonl", **options).rows, [])
