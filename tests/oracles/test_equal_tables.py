"""Tables change between runs, and are read by each method. See `equality` for what must hold."""

from contextlib import ExitStack
from dataclasses import dataclass, field

import pytest

from tests.oracles.deployment import published, seeds, stage
from tests.oracles.equality import Case

pytestmark = pytest.mark.server("oracles")

_TABLE = """(
    id int PRIMARY KEY, shard text, amount numeric, gone boolean NOT NULL DEFAULT false, body text,
    changed timestamptz DEFAULT now())"""
# Text that is stored out of line, so that the log leaves it out of an update.
_LARGE = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 300) n)"


@dataclass
class Source:
    case: Case
    method: str
    shards: list[str]
    cleanup: ExitStack
    # The origin's own condition, and that of the stages.
    where: str = "true"
    kept: str = "true"
    rows: int = 0
    open_transactions: list = field(default_factory=list)

    def run(self, statement):
        shard = self.case.dice.choice(self.shards)
        self.case.note(f"{shard}: {statement}")
        self.case.databases.run(shard, statement.replace("SHARD", shard))

    def insertion(self, changed="now()"):
        self.rows += 1
        amount = self.case.dice.choice(["9.5", "20", "100", "100.250", "NULL"])
        body = self.case.dice.choice(["'short'", _LARGE])
        return f"INSERT INTO orders VALUES ({self.rows}, 'SHARD', {amount}, false, {body}, {changed})"

    def some_rows(self):
        return f"id % 3 = {self.case.dice.randrange(3)}"

    def origins(self):
        return [self.case.deployment[shard]["config"] for shard in self.shards]


def inserts(source):
    for _ in range(3):
        source.run(source.insertion())


def updates(source):
    change = source.case.dice.choice(["amount = amount * 3", "amount = 1", "gone = NOT gone"])
    source.run(f"UPDATE orders SET {change}, changed = now() WHERE {source.some_rows()}")


def nothing(_):
    pass


def deletes(source):
    source.run(f"DELETE FROM orders WHERE {source.some_rows()}")


def a_key_changes(source):
    source.run(
        f"UPDATE orders SET id = id + 1000 * {len(source.case.deployment.story)} WHERE {source.some_rows()}"
    )


def a_truncate(source):
    if not source.open_transactions:
        source.run("TRUNCATE orders")
        source.run(source.insertion())


def the_other_table_changes(source):
    source.run(
        source.case.dice.choice(
            ["TRUNCATE notes", "DELETE FROM notes WHERE id < 4", "UPDATE notes SET amount = 0"]
        )
    )


def a_commit_comes_after_the_run(source):
    shard = source.case.dice.choice(source.shards)
    session = source.cleanup.enter_context(source.case.databases.each[shard].connect(autocommit=False))
    session.execute(source.insertion().replace("SHARD", shard))
    source.open_transactions.append(session)
    source.case.databases.run(shard, source.insertion().replace("SHARD", shard))


def a_row_without_a_key(source):
    source.run(source.insertion(changed="NULL"))


def a_column_with_a_default(source):
    if "tier" not in source.case.columns and "amount" in source.case.columns and not source.open_transactions:
        for shard in source.shards:
            source.case.databases.run(shard, "ALTER TABLE orders ADD tier int DEFAULT 7")
        source.case.columns.append("tier")


def the_origin_reads_more(source):
    source.where = "true"
    for origin in source.origins():
        origin["tables"][0].pop("where", None)


CHANGES = {
    "FullTable": [deletes, a_key_changes, a_truncate, the_origin_reads_more],
    "Incremental": [a_commit_comes_after_the_run] * 2 + [a_row_without_a_key, the_origin_reads_more],
    "LogBased": [deletes, a_key_changes, a_truncate, the_other_table_changes],
}
ALWAYS = [inserts, updates, updates, nothing, a_column_with_a_default]


def read(case, cleanup):
    shards = ["eu", "us"] if case.chance(0.2) else ["eu"]
    source = Source(case, case.dice.choice(list(CHANGES)), shards, cleanup)
    table = {"name": "public.orders", "method": source.method}
    if source.method == "Incremental":
        table["replicationKey"] = "changed"
    if source.method != "LogBased" and case.chance(0.3):
        table["where"] = source.where = "id > 2"
    others = (
        [{"name": "public.notes", "method": "LogBased"}]
        if source.method == "LogBased" and case.chance(0.5)
        else []
    )
    for shard in shards:
        case.databases.run(shard, f"CREATE TABLE orders {_TABLE}; CREATE TABLE notes {_TABLE}")
        case.databases.run(shard, "INSERT INTO notes (id, amount) SELECT generate_series(1, 6), 50")
        case.deployment.stages.append(
            stage(shard, "postgres.read", connection=shard, tables=[dict(table), *others])
        )
    for _ in range(2):
        inserts(source)
    return source


def branch(source, shard, kept):
    """Stages for one shard, and the lane that leaves them."""
    stages, lane = source.case.deployment.stages, shard
    if len(source.origins()[0]["tables"]) > 1:
        lanes = [{"name": "orders", "where": "_hr_table = 'public.orders'"}]
        stages.append(stage(f"{shard}-split", "route", shard, lanes=lanes))
        stages.append(stage(f"{shard}-rest", "discard", f"{shard}-split.default"))
        lane = f"{shard}-split.orders"
    if kept != "true":
        stages.append(stage(f"{shard}-kept", "filter", lane, where=kept))
        lane = f"{shard}-kept"
    return lane


def into_tables(source, lanes):
    case, stages = source.case, source.case.deployment.stages
    options = case.some(mode=[None, None, "Replace" if source.method != "LogBased" else "Upsert"])
    stages.append(stage("out", "postgres.write", *lanes, connection="warehouse", table="out", **options))
    case.actual = lambda: case.in_table("out")

    def give_each_shard_a_scope():
        out = case.deployment["out"]
        stages.remove(out)
        for shard, lane in zip(source.shards, lanes, strict=True):
            scope = [{"name": "region", "value": shard}]
            name = "out" if shard == "eu" else f"out-{shard}"
            stages.append(stage(name, "postgres.write", lane, **out["config"] | {"scope": scope}))

    if len(lanes) > 1:
        case.edits["scope"] = give_each_shard_a_scope


def into_files(source, lanes):
    case, path = source.case, source.case.deployment.path("out")
    options = case.some(format=["jsonl", "parquet"])
    if source.method == "LogBased":
        options["includeMetadata"] = ["_hr_op"]
        case.actual = lambda: replayed(case, path)
        case.edits["_hr_unchanged"] = case.setting("out", includeMetadata=["_hr_op", "_hr_unchanged"])
    else:
        options |= case.some(mode=["Replace", None if source.method == "FullTable" else "Replace"])
        case.actual = lambda: case.in_files(path)
    case.deployment.stages.append(stage("out", "files.write", *lanes, path=path, **options))


def replayed(case, path):
    """The table that a consumer of the changes ends up with."""
    rows = {}
    for change in published(path):
        if change["_hr_op"] == "truncate":
            rows.clear()
        elif change["_hr_op"] == "delete":
            rows.pop(change["id"], None)
        else:
            unchanged = change.get("_hr_unchanged") or []
            rows[change["id"]] = change | {name: rows.get(change["id"], {}).get(name) for name in unchanged}
    return [[row.get(name) for name in case.columns] for row in rows.values()]


def build(source):
    case = source.case
    source.kept = case.dice.choice(["true", "true", "NOT gone", "amount > 15", "amount BETWEEN 9 AND 50"])
    lanes = [branch(source, shard, source.kept) for shard in source.shards]
    case.columns = ["id", "shard", "amount", "gone", "body"]
    if source.method == "FullTable" and len(lanes) == 1 and case.chance(0.4):
        top = [{"name": "top", "expr": "max(amount)"}, {"name": "total", "expr": "sum(amount)"}]
        case.deployment.stages.append(stage("sums", "aggregate", *lanes, groupBy=["gone"], fields=top))
        case.add("out", "postgres.write", connection="warehouse", table="out", mode="Replace")
        case.columns, case.actual = ["gone", "top", "total"], lambda: case.in_table("out")
    elif len(lanes) == 1 and case.chance(0.35):
        into_files(source, lanes)
    else:
        into_tables(source, lanes)


def over_the_source(source):
    columns, grouping = ", ".join(source.case.columns), ""
    if "top" in source.case.columns:
        columns, grouping = "gone, max(amount), sum(amount)", "GROUP BY gone"
    query = f"SELECT {columns} FROM orders WHERE {source.where} AND {source.kept} {grouping}"
    return [row for shard in source.shards for row in source.case.databases.run(shard, query)]


@pytest.mark.parametrize("seed", seeds(0.45))
def test_the_target_equals_a_query_over_the_tables(seed, tmp_path, databases):
    case = Case.of(seed, tmp_path, databases)
    with ExitStack() as cleanup:
        source = read(case, cleanup)
        build(source)
        if case.chance(0.5):
            case.deployment.schedule()
        case.expected = lambda: over_the_source(source)

        def load_anew():
            case.deployment.job["resetTables"] = {"public.orders": str(len(case.deployment.story))}

        def read_all():
            for origin in source.origins():
                origin["read"] = "All"

        case.edits |= {"mode: Replace": case.setting("out", mode="Replace"), "read: All": read_all}
        case.edits |= {"resetTables": load_anew, "--table": load_anew}
        case.run()
        for _ in range(3):
            while source.open_transactions:
                source.open_transactions.pop().commit()
            for change in case.dice.choices(ALWAYS + CHANGES[source.method], k=2):
                case.note(change.__name__)
                change(source)
            case.run()
