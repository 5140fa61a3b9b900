"""A value that a mask or a drop covers is found in no output, error record, log, Event, status or file name.

Each case generates a pipeline that passes a secret through random stages, hides every copy of it, and writes
the rest. The generator knows where the copies are, and the engine is not told. Then the input drifts and the
pipeline is edited. Whether a run succeeds or not, the secret must be nowhere.
"""

import json
import random
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from tests.oracles.deployment import Deployment, published, records_in, seeds, stage, write_records
from tests.support.manifests import manifest

pytestmark = pytest.mark.server("oracles")

# One is hidden from the start. The other, in `ssn`, is published until an edit hides it.
CANARY, LATECOMER = "canary", "sparrow"
_KEY = [
    manifest(
        "Connection", "pepper", {"type": "generic", "secrets": {"key": {"name": "pepper", "key": "key"}}}
    ),
    {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "pepper"}, "stringData": {"key": "k" * 32}},
]


@dataclass
class Case:
    dice: random.Random
    deployment: Deployment
    databases: object
    # Where the secret starts: a `field`, a `member` of an object, JSON `text`, a `folder` or a `column`.
    home: str = ""
    # The fields that hold it after the last stage so far, each with the member that does, if it is an object.
    copies: dict[str, str | None] = field(default_factory=dict)
    rows: int = 0
    suffix: str = ".jsonl"
    # What the source's table calls the secret by now.
    column: str = "contact"
    has_bad_records: bool = False

    @property
    def stages(self):
        return self.deployment.stages

    def chance(self, share):
        return self.dice.random() < share

    def has(self, name):
        return any(each["name"] == name for each in self.stages)

    def add(self, type_, name=None, **config):
        name = name or f"s{len(self.stages)}"
        self.stages.append(stage(name, type_, self.stages[-1]["name"], **config))
        return self.stages[-1]

    def secret(self):
        """An expression for one of the copies."""
        name, member = self.dice.choice(sorted(self.copies.items(), key=str))
        return f'"{name}".{member}' if member else f'"{name}"'

    def rename(self, old, new):
        self.copies[new] = self.copies.pop(old)

    def plain_copies(self):
        return sorted(name for name, member in self.copies.items() if not member)


# Stages before the secret is hidden.


def copied(case):
    name = f"copy{len(case.stages)}"
    form = case.dice.choice(["{}", "upper({})", "'to ' || {}", "coalesce({}, '')"])
    case.add("compute", fields=[{"name": name, "expr": form.format(case.secret())}])
    case.copies[name] = None


def copied_in_sql(case):
    name = f"alias{len(case.stages)}"
    case.add("sql", query=f"SELECT *, {case.secret()} AS {name} FROM {case.stages[-1]['name']}")
    case.copies[name] = None


def copied_in_python(case):
    if case.home != "column" and (plain := case.plain_copies()):
        name = f"made{len(case.stages)}"
        code = f"def transform(record, emit):\n    emit(record | {{'{name}': record.get('{plain[0]}')}})"
        case.add("python", code=code)
        case.copies[name] = None


def renamed(case):
    old, new = case.dice.choice(sorted(case.copies)), f"moved{len(case.stages)}"
    case.add("select", rename=[{"from": old, "to": new}])
    case.rename(old, new)


def all_renamed(case):
    old, new = case.dice.choice(sorted(case.copies)), f"spelt{len(case.stages)}"
    case.add("select", renameAll=f"CASE WHEN name = '{old}' THEN '{new}' ELSE name END")
    case.rename(old, new)


def flattened(case):
    for name, member in list(case.copies.items()):
        if member:
            case.add("flatten", **({"fields": [name]} if case.chance(0.5) else {}))
            del case.copies[name]
            case.copies[f"{name}_{member}"] = None


def parsed(case):
    if case.home == "text" and "contact" in case.copies:
        columns = [{"name": "phone", "type": "VARCHAR"}, {"name": "floor", "type": "INTEGER"}]
        case.add("parse", field="contact", format="json", columns=columns)
        case.rename("contact", "phone")


def converted(case):
    case.add("convert", fields=[{"name": "qty", "type": "INTEGER"}])


def thrown_on(case):
    """DuckDB's own message would quote the value."""
    expr = f"CASE WHEN id % 5 = 0 THEN CAST({case.secret()} AS INTEGER) IS NULL ELSE false END"
    case.add("filter", where=f"NOT ({expr})")


def guarded(case):
    case.add("filter", where="true")["preconditions"] = ["id % 7 <> 0"]


def looked_up(case):
    if case.home != "column":
        records = [{"status": "paid", "label": "Paid"}]
        fields = [{"name": f"label{len(case.stages)}", "column": "label"}]
        case.add("lookup", records=records, keys=[{"field": "status"}], fields=fields, onMissing="Error")


def deduplicated(case):
    if case.home != "column":
        case.add("dedupe", keys=["id"])


def joined(case):
    """With a stream that lags, so that records wait in the state from one run to the next."""
    if case.home == "column" or case.has("held"):
        return
    case.stages[0]["config"]["eventTime"] = {"field": "at"}
    case.stages.insert(
        0, stage("pays", "files.read", path=case.deployment.path("pays"), eventTime={"field": "at"})
    )
    left = case.add("filter", "left", where="true")["name"]
    inputs = [{"name": left, "keys": ["id"]}, {"name": "pays", "keys": ["id"], "required": False}]
    case.add("join", "held", inputs=inputs, within="1h")["inputs"].append("pays")


BEFORE = [copied, copied_in_sql, copied_in_python, renamed, all_renamed, flattened, flattened, parsed, parsed]
BEFORE += [converted, converted, thrown_on, guarded, looked_up, deduplicated, joined]


def hide(case):
    names = sorted(case.copies)
    dropped = [name for name in names if case.chance(0.3)]
    if masked := [name for name in names if name not in dropped]:
        method = case.dice.choice(["Hash", "Hmac", "Hidden", "SetNull"])
        fields = [
            {"name": name, "method": method} | ({"paths": [case.copies[name]]} if case.copies[name] else {})
            for name in masked
        ]
        case.add("mask", "mask", fields=fields, **({"connection": "pepper"} if method == "Hmac" else {}))
    if dropped:
        case.add("select", "drop", drop=dropped)


def misspell(case):
    if case.has("mask"):
        entry = case.dice.choice(case.deployment["mask"]["config"]["fields"])
        entry |= {"paths": ["fone"]} if "paths" in entry else {"name": entry["name"] + "x"}
    else:
        case.deployment["drop"]["config"]["drop"][0] += "x"


def read(case):
    path = case.deployment.path
    case.home = case.dice.choice(["field", "field", "member", "text", "folder", "column"])
    case.copies = {"contact": "phone" if case.home == "member" else None}
    if case.home == "column":
        columns = "id int PRIMARY KEY, qty text, status text, at text, ssn text, contact text"
        case.databases.run("eu", f"CREATE TABLE people ({columns})")
        method = case.dice.choice([{"method": "LogBased"}, {"method": "Incremental", "replicationKey": "id"}])
        case.stages.append(
            stage("people", "postgres.read", connection="eu", tables=[{"name": "people", **method}])
        )
    else:
        case.stages.append(stage("people", "files.read", path=path("in")))


def write(case):
    path, last = case.deployment.path, case.stages[-1]["name"]
    if case.home == "column" or case.chance(0.2):
        out = stage("out", "postgres.write", last, connection="warehouse", table="people", keys=["id"])
    else:
        out = stage("out", "files.write", last, path=path("out/data"))
        out["config"]["format"] = case.dice.choice(["jsonl", "csv", "parquet"])
        if case.chance(0.2):
            out["config"]["partitionBy"] = ["status"]
    case.stages.append(out)
    if case.chance(0.85):
        case.stages.append(stage("rejects", "files.write", "*.errors", path=path("out/rejects")))
        case.stages.append(stage("told", "log", "*.errors"))
    if case.home != "column" and case.chance(0.3):
        case.stages.append(stage("diary", "files.write", "people.events", path=path("out/events")))


# Deliveries. A drift changes records, and may give the lines to put among them.


def under_another_name(case, records):
    is_member = case.home == "member" and case.chance(0.5)
    old = "phone" if is_member else "contact"
    new = case.dice.choice([old.title(), old.upper(), f"{old}_info", "reach"])
    start = case.dice.choice([0, 0, len(records) // 2]) if case.suffix == ".jsonl" else 0
    for record in records[start:] if case.home != "folder" else ():
        holder = record["contact"] if is_member else record
        holder[new] = holder.pop(old)


def with_a_new_field(_, records):
    for record in records:
        record["note"] = "fine"


def with_a_broken_line(case, records):
    if case.suffix != ".parquet":
        records.insert(1, f'{{"id": 0, "contact": "{CANARY}-broken",,,,,,,,,')


def with_another_type(case, records):
    if case.suffix == ".jsonl":
        records[0] |= case.dice.choice([{"id": "first"}, {"contact": [f"{CANARY}-listed"]}])


def without_a_header(case, records):
    if case.suffix == ".csv":
        records[:] = [
            dict(zip(map(str, records[0].values()), each.values(), strict=True)) for each in records[1:]
        ]


def with_a_repeated_header(case, records):
    for record in records if case.suffix == ".csv" and case.home != "folder" else ():
        record[" contact"] = record["contact"]


DRIFTS = [
    under_another_name,
    under_another_name,
    under_another_name,
    with_a_new_field,
    with_a_broken_line,
]
DRIFTS += [with_another_type, without_a_header, with_a_repeated_header]


def new_records(case, day):
    records = []
    for number in range(case.rows + 1, case.rows + 9):
        secret = {
            "phone": f"{CANARY}-{number}",
            "floor": "top" if case.home == "text" and number % 6 == 0 else 1,
        }
        record = {
            "id": number,
            "qty": "few" if number % 4 == 0 and case.has_bad_records else str(number),
            "status": "open" if number % 8 == 3 and case.has_bad_records else "paid",
            "at": f"2026-01-{day + 1:02}T10:00:00Z",
            "ssn": f"{LATECOMER}-{number}",
            "contact": {"member": secret, "text": json.dumps(secret)}.get(case.home, secret["phone"]),
        }
        records.append(
            {name: value for name, value in record.items() if (name, case.home) != ("contact", "folder")}
        )
    case.rows += len(records)
    return records


def deliver(case, day, *, drifts):
    records, folder = new_records(case, day), case.deployment.folder
    write_records(folder / f"pays/{day}.jsonl", [{"id": records[0]["id"], "at": records[0]["at"]}])
    if case.home == "column":
        if drifts and case.chance(0.5):
            case.databases.run("eu", f"ALTER TABLE people RENAME {case.column} TO reach{day}")
            case.column = f"reach{day}"
            case.deployment.story.append("the column is renamed")
        for record in records:
            case.databases.run(
                "eu", "INSERT INTO people VALUES (%s, %s, %s, %s, %s, %s)", list(record.values())
            )
        return
    if drifts:
        drift = case.dice.choice(DRIFTS)
        drift(case, records)
        case.deployment.story.append(f"{drift.__name__}: {records[0]} ... {records[-1]}")
    inner = f"contact={CANARY}-{day}/" if case.home == "folder" else ""
    write_records(folder / f"in/{inner}{day}{case.suffix}", records)


# Edits.


def remove(case, removed):
    case.stages.remove(removed)
    for each in case.stages:
        each["inputs"] = [
            removed["inputs"][0] if name == removed["name"] else name for name in each["inputs"]
        ]


def insert_before(case, reader, new):
    new["inputs"], reader["inputs"] = reader["inputs"][:1], [new["name"], *reader["inputs"][1:]]
    case.stages.insert(case.stages.index(reader), new)


def masks(case):
    return [each for each in case.stages if each["name"] == "mask"]


def take_the_mask_away(case):
    for each in masks(case):
        remove(case, each)


def mask_only_some(case):
    for each in masks(case):
        each["config"]["fields"][0]["when"] = "id % 2 = 0"


def copy_past_the_mask(case):
    for each in masks(case):
        entry = each["config"]["fields"][0]
        fields = [{"name": "spare", "expr": f'"{entry["name"]}"'}]
        insert_before(case, each, stage(f"e{len(case.deployment.story)}", "compute", fields=fields))


def branch_off_before_the_mask(case):
    for each in masks(case) if case.home != "column" else ():
        name = f"raw{len(case.deployment.story)}"
        case.stages.append(
            stage(name, "files.write", *each["inputs"], path=case.deployment.path(f"out/{name}"))
        )


def keep_full_error_records(case):
    if masks(case):
        case.deployment.pipeline["errorRecords"] = "Full"


def move_the_mask_before_the_join(case):
    for each in masks(case):
        if each["inputs"] == ["held"]:
            remove(case, each)
            insert_before(case, case.deployment["left"], each)


def write_the_source(case):
    if masks(case) and case.home != "column":
        case.deployment["out"]["config"]["includeMetadata"] = ["_hr_source"]


def add_a_harmless_stage(case):
    fields = [{"name": "twice", "expr": "id * 2"}]
    insert_before(
        case, case.deployment["out"], stage(f"e{len(case.deployment.story)}", "compute", fields=fields)
    )


def hide_the_latecomer(case):
    if not case.has("late"):
        masked = stage("late", "mask", fields=[{"name": "ssn", "method": "Hidden"}])
        insert_before(
            case, case.deployment["out"], case.dice.choice([masked, stage("late", "select", drop=["ssn"])])
        )


EDITS = [take_the_mask_away, mask_only_some, copy_past_the_mask, branch_off_before_the_mask, write_the_source]
EDITS += [keep_full_error_records, add_a_harmless_stage, hide_the_latecomer, hide_the_latecomer]
EDITS += [move_the_mask_before_the_join] * 2


def push(case, *, is_operated):
    """Without an operator to hold it back, an edit goes ahead only if `plan` lets it through."""
    deployment, edit = case.deployment, case.dice.choice(EDITS)
    before = deepcopy((deployment.stages, deployment.pipeline))
    edit(case)
    deployment.story.append(edit.__name__)
    if not is_operated and not deployment.plan().succeeded:
        assert edit is not add_a_harmless_stage, str(deployment)
        deployment.stages, deployment.pipeline = before


# The oracle.


def in_tables(case):
    tables = case.databases.tables("warehouse")
    return str([case.databases.run("warehouse", f"SELECT t::text FROM {table} t") for table in tables])


def sightings(case, result):
    places = {"what the command said": result.said, "the warehouse": in_tables(case)}
    for file in Path(case.deployment.path("out")).rglob("*"):
        places[f"the name {file}"] = str(file)
        if file.is_file():
            places[str(file)] = str(records_in(file) if file.suffix == ".parquet" else file.read_bytes())
    return {
        place: text[max(at - 200, 0) : at + 60]
        for place, text in places.items()
        if (at := text.lower().find(CANARY)) >= 0
    }


def generate(seed, folder, databases):
    case = Case(random.Random(seed), Deployment(folder, others=[*_KEY, *databases.manifests()]), databases)
    read(case)
    case.suffix = ".jsonl" if case.home == "member" else case.dice.choice([".jsonl", ".csv", ".parquet"])
    for _ in range(case.dice.randint(0, 4)):
        case.dice.choice(BEFORE)(case)
    return case


def play(case, *, is_operated=False):
    deployment = case.deployment
    hide(case)
    is_misspelt = case.chance(0.1)
    if is_misspelt:
        misspell(case)
    if case.chance(0.4):
        converted(case)
    write(case)
    routes_errors = case.has("rejects")
    case.has_bad_records = case.chance(0.8)
    if not is_operated:
        deployment.schedule()
    for day in range(3):
        deliver(case, day, drifts=day > 0 and case.chance(0.6))
        if day and case.chance(0.6):
            push(case, is_operated=is_operated)
        result = deployment.operate() if is_operated else deployment.run()
        assert not sightings(case, result), str(deployment)
        if day == 0 and routes_errors and not is_misspelt:
            # To refuse everything would leak nothing.
            assert result.succeeded, str(deployment)
            assert published(deployment.path("out/data")) or "paid" in in_tables(case) or case.has("held")
        if result.succeeded and case.has("late"):
            assert LATECOMER not in in_tables(case), str(deployment)


@pytest.mark.parametrize("seed", seeds())
def test_a_hidden_value_is_found_nowhere(seed, tmp_path, databases):
    # The operator's turn is rare, since it starts processes.
    play(generate(seed, tmp_path, databases), is_operated=seed % 30 == 29)


@pytest.mark.parametrize("seed", range(8))
def test_a_value_that_nothing_hides_is_found(seed, tmp_path, databases):
    case = generate(seed, tmp_path, databases)
    write(case)
    for each in case.stages:
        each["onError"] = "Discard"
    deliver(case, 0, drifts=False)
    assert sightings(case, case.deployment.run()), str(case.deployment)
