"""Past a limit comes a clear refusal, within a cap on CPU time, memory and scratch space."""

import gzip
import io
import json
import subprocess
import sys
import zipfile

import openpyxl
import pytest
import yaml

from headrace.api.gitsource import GitSource
from headrace.gitops.git import Bounds, GitError
from headrace.gitops.remote import Remote, fetch
from headrace.reconcile.topology import publishing
from headrace.stages.formats import compression
from tests.analysis.builders import job_text
from tests.reconcile.estate import Estate, copying
from tests.stages.files.harness import Lake
from tests.support.costly import LAUGHS
from tests.support.git import Repository
from tests.support.manifests import manifest

MIB = 1 << 20
_CAPPED = """
import atexit, resource, runpy, sys
for limit, most in {"CPU": 60, "DATA": 4 << 30, "FSIZE": 128 << 20}.items():
    resource.setrlimit(getattr(resource, f"RLIMIT_{limit}"), (most, most))
peak = lambda: open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]
atexit.register(lambda: print(peak(), file=sys.stderr))
runpy.run_module("headrace", run_name="__main__")
"""
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads the peak of memory from /proc")


def capped(folder, *arguments, mebibytes):
    done = subprocess.run(
        [sys.executable, "-c", _CAPPED, *arguments], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode in (0, 1), done.stderr[-2000:]
    assert int(done.stderr.split()[-1]) < mebibytes << 10
    return done


def packed(start, unit, mebibytes, end):
    """Members of a gzip file may follow each other, so a mebibyte is compressed only once."""
    return gzip.compress(start) + gzip.compress(unit * (MIB // len(unit))) * mebibytes + gzip.compress(end)


def workbook(*rows, size="A1:B2"):
    """Its sheet has a header, one record, and then these rows, which are XML."""
    book, plain, changed = openpyxl.Workbook(), io.BytesIO(), io.BytesIO()
    book.active.append(["id", "name"])
    book.active.append([1, "a"])
    book.save(plain)
    with zipfile.ZipFile(plain) as source, zipfile.ZipFile(changed, "w", zipfile.ZIP_DEFLATED) as target:
        for name in source.namelist():
            content = source.read(name).replace(b"A1:B2", size.encode())
            target.writestr(name, content.replace(b"</sheetData>", b"".join(rows) + b"</sheetData>"))
    return changed.getvalue()


@on_linux
@pytest.mark.slow
def test_each_oversized_file_is_one_error_record_and_the_rest_is_read(tmp_path):
    far_cell = b'<row r="%d"><c r="XFD%d"/></row>'
    files = {
        "line.jsonl.gz": (packed(b'{"a": "', b"x", 512, b'"}\n{"id": 2}\n'), "longer than 32 MiB"),
        "records.xml.gz": (packed(b"<all>", b"<r>1</r>", 4096, b"</all>"), "200 times as large"),
        "text.xml.gz": (packed(b"<all><r>", b"x", 48, b"</r></all>"), "element of over 32 MiB"),
        "attribute.xml.gz": (packed(b'<all><r a="', b"x", 48, b'"/></all>'), "element of over 32 MiB"),
        "children.xml.gz": (packed(b"<all><r>", b"<a/>", 24, b"</r></all>"), "in recordsField"),
        "deep.xml.gz": (packed(b"", b"<aa>", 24, b""), "nested more than 200 deep"),
        "packed.xlsx": (workbook(b" " * 96 * MIB), "200 times as large"),
        "wide.xlsx": (
            workbook(b'<row r="9000"><c><v>1</v></c></row>', size="A1:XFD2"),
            "200 times as large",
        ),
        "long.xlsx": (workbook(far_cell % (2_000_000_000, 1)), "more than Excel's 1,048,576 rows"),
    }
    (tmp_path / "in").mkdir()
    for name, (content, _) in files.items():
        (tmp_path / "in" / name).write_bytes(content)
    stages = [
        {"name": "source", "type": "files.read", "config": {"path": "in"}},
        {"name": "good", "type": "files.write", "inputs": ["source"], "config": {"path": "good"}},
        {"name": "bad", "type": "files.write", "inputs": ["*.errors"], "config": {"path": "bad"}},
    ]
    (tmp_path / "p.yaml").write_text(yaml.safe_dump(manifest("Pipeline", "p", {"stages": stages})))
    assert capped(tmp_path, "run", "p.yaml", mebibytes=500).returncode == 0

    def written(folder):
        return [
            json.loads(line)
            for file in (tmp_path / folder).glob("*.jsonl")
            for line in file.read_text().splitlines()
        ]

    said = [
        (each["metadata"]["source"].removeprefix("in/").partition(":")[0], each["message"])
        for each in written("bad")
    ]
    assert sorted(name for name, _ in said) == sorted(files)
    assert [(name, message) for name, message in said if files[name][1] not in message] == []
    assert written("good") == [{"id": 2}]


def test_a_stray_cell_far_from_the_table_costs_no_room(tmp_path):
    lake = Lake(tmp_path)
    lake.put("a.xlsx", workbook(b'<row r="100000"><c r="ALL100000" s="0"/></row>', size="A1:ALL100000"))
    read = lake.read("a.xlsx")
    assert (read.column("id"), read.column("name"), read.unparsed) == ([1], ["a"], [])


def test_the_growth_that_is_allowed_rises_with_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(compression, "FREE_BYTES", 0)
    lake = Lake(tmp_path)
    records = "".join(f"<order><id>{n}</id><status>shipped</status></order>" for n in range(3000))
    lake.put("a.xml.gz", gzip.compress(f"<all>{records}</all>".encode()))
    assert len(lake.read("a.xml.gz").rows) == 3000


@on_linux
def test_each_oversized_manifest_is_one_problem(tmp_path):
    files = {
        "aliases.yaml": (job_text(f"{{{LAUGHS}}}"), "aliases add more than 4 MiB"),
        "deep.yaml": (job_text("[" * MIB), "nested"),
        "deep.json": ('{"apiVersion": ' + "[" * MIB, "nested"),
        "large.yaml": ("", "larger than 16 MiB"),
    }
    for name, (content, _) in files.items():
        (tmp_path / name).write_text(content)
    with (tmp_path / "large.yaml").open("w") as sparse:
        sparse.truncate(8192 * MIB)
    done = capped(tmp_path, "validate", ".", mebibytes=200)
    lines = (done.stdout + done.stderr).splitlines()
    assert [
        name
        for name, (_, words) in files.items()
        if not any(name in each and words in each for each in lines)
    ] == []


def test_the_status_of_a_topology_of_hundreds_of_jobs_fits_in_etcd():
    estate, names = Estate(), [f"{'j' * 58}{n}" for n in range(300)]
    folders = {"type": "string"}
    spec = copying(
        ["${from}"], ["${to}"], True, parameters=[{"name": each, **folders} for each in ("from", "to")]
    )
    estate.apply("Pipeline", "p", spec)
    for n, name in enumerate(names):
        parameters = {"from": f"{'f' * 100}{n}", "to": f"{'f' * 100}{n + 1}"}
        estate.apply("Job", name, {"pipeline": {"name": "p"}, "state": "Stopped", "parameters": parameters})
    estate.topology(jobs=[*names, *(f"{'m' * 58}{n}" for n in range(300))])
    assert len(estate.graph.nodes) == 601
    assert estate.ready("t", "Topology")[1] == "JobNotFound"
    assert len(json.dumps(estate.graph.dump())) < MIB / 2


def test_a_graph_that_would_not_fit_is_refused(monkeypatch):
    monkeypatch.setattr(publishing, "_MAX_BYTES", 100)
    estate = Estate()
    estate.chain()
    assert (estate.ready("t", "Topology"), estate.graph.nodes) == (("Stalled", "TooLarge"), [])


def test_a_small_commit_that_unpacks_to_too_much_yaml_is_refused(tmp_path):
    repository = Repository.create(tmp_path / "local.git")
    repository.push({f"{n}.yaml": "#" * 12 * MIB for n in range(3)})
    source = GitSource.model_validate(manifest("GitSource", "git", {"url": str(repository.bare)}, "default"))
    with pytest.raises(GitError, match="32 MiB"):
        fetch(Remote(source, None, is_trusted=True), Bounds())
