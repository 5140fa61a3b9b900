"""Generates chains of two or three Jobs that hand files to each other.

The generator keeps a rough idea of each Job's fields, only so that most chains make sense. It judges
nothing: a chain that the engine does not run is thrown away.
"""

import json
import random
from dataclasses import dataclass, field, replace

from tests.oracles.deployment import stage


@dataclass(frozen=True)
class Field:
    # What its values are like, which says what a stage can do with it.
    role: str
    type: str
    # Whether a file has reduced it to text.
    is_text: bool = False
    # The marker in its values, if they are private.
    canary: str | None = None


WORD, COUNT = Field("word", "VARCHAR"), Field("number", "BIGINT")
SOURCE = {
    "id": Field("key", "BIGINT"),
    "qty": COUNT,
    "price": Field("number", "DECIMAL(10,2)"),
    "country": Field("country", "VARCHAR"),
    "note": WORD,
    "email": Field("secret", "VARCHAR", canary="canary-mail"),
    "placed": Field("time", "TIMESTAMP"),
    "tags": Field("list", "VARCHAR[]"),
    "who": Field("struct", "STRUCT(phone VARCHAR, city VARCHAR)", canary="canary-phone"),
    "payload": Field("document", "VARCHAR"),
}
FORMATS = ["parquet"] * 5 + ["csv"] * 5 + ["jsonl"] * 4 + ["json", "avro", "avro", "xml", "xlsx", "text"]


def delivery(day):
    """By folder. Numbers have another order as text, and each day is like the last but for its ids."""
    ids = range(10 ** (day + 1) - 2, 10 ** (day + 1) + 4)
    orders = [
        {
            "id": id_,
            "qty": (9, 10, 2, 10, 30, 4)[row],
            "price": (9.5, 20.25, 100.75)[row % 3],
            "country": ("DE", "FR", "DE", "SE", "FR", "DE")[row],
            "note": ("gift", "rush, please", "gift", "bulk", "late; call", "rush")[row],
            "email": f"canary-mail-{id_}@example.com",
            "placed": f"2026-01-0{day + 1}T{row + 8:02}:30:00",
            "tags": ["new", f"t{row % 2}"],
            "who": {"phone": f"canary-phone-{id_}", "city": ("Ulm", "Nice")[row % 2]},
            "payload": json.dumps({"sku": f"k{row % 3}", "size": row + 8}),
        }
        for row, id_ in enumerate(ids)
    ]
    return {"orders": orders, "payments": [{"ref": id_, "paid": id_ % 7 + 1} for id_ in ids]}


@dataclass
class Job:
    name: str
    # The options of the origin or lookup that reads the Job before it, and those of its own files.
    source: dict
    target: dict
    fields: dict[str, Field]
    stages: list[dict] = field(default_factory=list)
    lanes: list[str] = field(default_factory=list)
    # What becomes of bad records: Fail, Route or Discard.
    on_error: str = "Fail"
    after: list[str] = field(default_factory=list)
    # The canaries that it masks or drops by name.
    hides: set[str] = field(default_factory=set)
    has_time: bool = False
    made: int = 0
    # Added to the folder under `seen`, for a Job that begins anew in another place.
    moved: str = ""

    def fresh(self, stem):
        self.made += 1
        return f"{stem}{self.name[0]}{self.made}"

    def add(self, type_, **config):
        self.stages.append(stage(self.fresh("s"), type_, *self.lanes, **config))
        self.lanes = [self.stages[-1]["name"]]
        return self.stages[-1]

    def having(self, *roles, is_text=False):
        return [
            name
            for name, each in self.fields.items()
            if each.role in roles and is_text in (None, each.is_text)
        ]

    def one_lane(self):
        if len(self.lanes) > 1:
            self.add("filter", where="true")
        return self.lanes[0]

    def manifests(self):
        """Each Job also writes its records as JSON Lines under `seen`, where the oracle can compare them."""
        lake = {"connection": "lake"}
        seen = lake | {"path": f"seen/{self.name}{self.moved}", "mode": self.target["mode"]}
        stages = [*self.stages, stage("seen", "files.write", *self.lanes, **seen)]
        if "path" in self.target:
            stages.append(stage("out", "files.write", *self.lanes, **lake, **self.target))
        if self.on_error == "Route":
            stages.append(stage("rejects", "files.write", "*.errors", **lake, path=f"rejects/{self.name}"))
        if self.on_error == "Discard":
            stages = [each | {"onError": "Discard"} for each in stages]
        job = {"pipeline": {"name": self.name}, "after": self.after}
        return [_manifest("Pipeline", self.name, {"stages": stages}), _manifest("Job", self.name, job)]


def _manifest(kind, name, spec):
    return {"apiVersion": "headrace.dev/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def manifests(chain):
    lake = _manifest("Connection", "lake", {"type": "volume", "config": {"claimName": "lake"}})
    return [lake, *(each for job in chain for each in job.manifests())]


class Dice(random.Random):
    def chance(self, share):
        return self.random() < share

    def pick(self, choices):
        """Raises IndexError if there are none, which is how a stage or an edit says that it does not fit."""
        return self.choice(list(choices))

    def some(self, choices, least=1):
        """In their order."""
        choices = list(choices)
        chosen = self.sample(choices, self.randint(min(least, len(choices)), len(choices)))
        return [each for each in choices if each in chosen]

    def apply(self, choices, *arguments):
        """Calls one of the functions that fits, and gives it with its result."""
        while True:
            chosen = self.pick(choices)
            try:
                return chosen, chosen(self, *arguments)
            except IndexError:
                continue


# Processors. Each picks its fields before it changes the Job.

_CONDITIONS = {
    "key": ["{} % 10 <> 1", "{} > 8"],
    "number": ["{} > 3", "{} BETWEEN 1 AND 90", "{} IS NOT NULL"],
    "country": ["{} <> 'SE'", "{} IN ('DE', 'FR')"],
    "word": ["length({}) > 1", "{} IS NOT NULL"],
    "secret": ["{} IS NOT NULL"],
    "time": ["hour({}) > 8", "{} > TIMESTAMP '2026-01-01 09:00:00'"],
    "list": ["len({}) = 2", "list_contains({}, 'new')"],
    "struct": ["{}.city <> 'Rome'"],
    "document": ["({} ->> 'sku') <> 'k2'"],
}
_FORMULAS = {
    "key": [("{} + 1000", COUNT)],
    "number": [("{} * 2", Field("number", "DOUBLE")), ("CASE WHEN {} > 9 THEN 'big' ELSE 'small' END", WORD)],
    "country": [("lower({})", WORD), ("{} || '-shop'", WORD)],
    "word": [("upper({})", WORD), ("length({})", COUNT), ("coalesce({}, 'none')", WORD)],
    "secret": [("length({})", COUNT)],
    "time": [("{} + INTERVAL 1 HOUR", SOURCE["placed"]), ("strftime({}, '%A')", WORD), ("hour({})", COUNT)],
    "list": [("len({})", COUNT), ("{}[2]", WORD), ("array_to_string({}, '+')", WORD)],
    "struct": [("{}.city", WORD)],
    "document": [("{} ->> 'sku'", WORD)],
}


def condition(dice, job):
    name = dice.pick(job.having(*_CONDITIONS))
    return dice.pick(_CONDITIONS[job.fields[name].role]).format(name)


def formula(dice, job):
    name = dice.pick(job.having(*_FORMULAS))
    form, result = dice.pick(_FORMULAS[job.fields[name].role])
    return form.format(name), result


def filtered(dice, job):
    job.add("filter", where=condition(dice, job))


def routed(dice, job):
    name = job.add("route", lanes=[{"name": "chosen", "where": condition(dice, job)}])["name"]
    job.lanes = [f"{name}.chosen", f"{name}.default"]
    if dice.chance(0.6):
        job.stages.append(stage(job.fresh("s"), "discard", job.lanes.pop()))


def computed(dice, job):
    (expr, result), name = formula(dice, job), job.fresh("made")
    job.add("compute", fields=[{"name": name, "expr": expr}])
    job.fields[name] = result


def kept(dice, job):
    job.fields = {name: job.fields[name] for name in dice.some(job.fields, least=4)}
    job.add("select", keep=list(job.fields))


def dropped(dice, job):
    name = dice.pick(list(job.fields)[1:])
    job.add("select", drop=[name])
    job.hides.add(job.fields.pop(name).canary)


def renamed(dice, job):
    old, new = dice.pick(job.fields), job.fresh("named")
    job.add("select", rename=[{"from": old, "to": new}])
    job.fields = {new if name == old else name: each for name, each in job.fields.items()}


def converted(dice, job):
    name = dice.pick(job.having("key", "number", "time", is_text=None))
    type_ = "DOUBLE" if job.fields[name].role == "number" and dice.chance(0.5) else job.fields[name].type
    job.add("convert", fields=[{"name": name, "type": type_}])
    job.fields[name] = replace(job.fields[name], type=type_, is_text=False)


def masked(dice, job):
    name = dice.pick(job.having("secret", "struct"))
    entry = {"name": name, "method": dice.pick(["Hash", "Hash", "Hidden", "SkipEnds"])}
    entry |= {"keep": 2} if entry["method"] == "SkipEnds" else {}
    is_struct = job.fields[name].role == "struct"
    job.add("mask", fields=[entry | ({"paths": ["phone"]} if is_struct else {})])
    job.hides.add(job.fields[name].canary)
    job.fields[name] = Field("other", "JSON") if is_struct else WORD


def parsed(dice, job):
    name, sku, size = dice.pick(job.having("document")), job.fresh("sku"), job.fresh("size")
    columns = [{"name": sku, "path": "sku"}, {"name": size, "path": "size", "type": "BIGINT"}]
    if dice.chance(0.7):
        job.add("parse", field=name, format="json", columns=columns)
    else:
        columns = [{"name": sku}, {"name": size, "type": "BIGINT"}]
        job.add("parse", field=name, format="regex", pattern=r".*(k\d)\D*(\d+).*", columns=columns)
    del job.fields[name]
    job.fields |= {sku: WORD, size: COUNT}


def flattened(dice, job):
    name = dice.pick(job.having("struct"))
    job.add("flatten", **({"fields": [name]} if dice.chance(0.6) else {}))
    phone = Field("secret", "VARCHAR", canary=job.fields.pop(name).canary)
    job.fields |= {f"{name}_phone": phone, f"{name}_city": WORD}


def exploded(dice, job):
    name = dice.pick(job.having("list"))
    job.add("explode", field=name)
    job.fields[name] = WORD


def deduplicated(dice, job):
    keys = [dice.pick(job.having("key", "secret", "time", is_text=None))]
    job.add("dedupe", **({"keys": keys} if dice.chance(0.8) else {}))


def _totals(dice, job):
    """The field to group by, and the aggregates by name. They become the Job's fields."""
    group, number = dice.pick(job.having("country", "word")), dice.pick(job.having("key", "number"))
    totals = {job.fresh("n"): "count(*)", job.fresh("top"): f"{dice.pick(['sum', 'max', 'min'])}({number})"}
    job.fields = {group: job.fields[group]} | dict.fromkeys(totals, Field("number", "DOUBLE"))
    return group, totals


def aggregated(dice, job):
    group, totals = _totals(dice, job)
    window = {"window": {"type": "Tumbling", "size": "2h"}, "closeAtEnd": True} if job.has_time else {}
    fields = [{"name": name, "expr": expr} for name, expr in totals.items()]
    job.add("aggregate", groupBy=[group], fields=fields, **window)
    job.fields = (
        {"window_start": SOURCE["placed"], "window_end": SOURCE["placed"]} if window else {}
    ) | job.fields
    job.has_time = False


def queried(dice, job):
    (expr, result), where, name = formula(dice, job), condition(dice, job), job.fresh("got")
    listed = dice.some(job.fields, least=4) if dice.chance(0.5) else None
    job.add(
        "sql",
        query=f"SELECT {', '.join(listed or '*')}, {expr} AS {name} FROM {job.one_lane()} WHERE {where}",
    )
    job.fields = {each: job.fields[each] for each in listed or job.fields} | {name: result}


def queried_whole(dice, job):
    if dice.chance(0.5):
        group, totals = _totals(dice, job)
        listed = ", ".join(f"{expr} AS {name}" for name, expr in totals.items())
        job.add("sql", query=f"SELECT {group}, {listed} FROM {job.one_lane()} GROUP BY ALL")
    else:
        order, name = dice.pick(job.having("key", "number", "time")), job.fresh("rank")
        job.add("sql", query=f"SELECT *, rank() OVER (ORDER BY {order}) AS {name} FROM {job.one_lane()}")
        job.fields[name] = COUNT
    job.has_time = False


def joined(dice, job):
    key, other = dice.pick([] if "paid" in job.fields else job.having("key")), job.fresh("pays")
    left = job.add("filter", where="true")["name"] if "." in job.lanes[0] else job.lanes[0]
    read = job.stages[0]["config"]["read"]
    job.stages.append(stage(other, "files.read", connection="lake", path="in/payments", read=read))
    job.lanes.append(other)
    inputs = [{"name": left, "keys": [key]}, {"name": other, "keys": ["ref"], "required": dice.chance(0.5)}]
    job.add("join", inputs=inputs)
    job.fields |= {"ref": COUNT, "paid": COUNT}
    job.has_time = False


def looked_up(dice, job):
    key, name = dice.pick(job.having("country")), job.fresh("region")
    records = [{"code": code, name: f"in {code}"} for code in ("DE", "FR", "SE")]
    on_missing = dice.pick(["Pass", "Error", "Discard"])
    job.add("lookup", records=records, keys=[{"field": key, "column": "code"}], onMissing=on_missing)
    job.fields[name] = WORD


PROCESSORS = [filtered, routed, computed, computed, kept, dropped, renamed, converted, masked, masked, parsed]
PROCESSORS += [flattened, exploded, deduplicated, queried, joined, looked_up]
_SUMMARIES = [aggregated, aggregated, queried_whole]


# Files.


def layout(dice, job, format_):
    options = {"format": format_}
    if format_ == "csv":
        options |= {"delimiter": dice.pick(";|\t")} if dice.chance(0.3) else {}
        options |= {"header": False} if dice.chance(0.2) else {}
    if format_ not in ("avro", "xlsx") and dice.chance(0.25):
        options["compression"] = dice.pick(["gzip", "zstd", "none"]) if format_ == "parquet" else "gzip"
    if (keys := job.having("country", "key")) and len(job.fields) > 1 and dice.chance(0.25):
        options["partitionBy"] = [keys[-1]]
    return options


def extension(target):
    is_zipped = target.get("compression") == "gzip" and target["format"] != "parquet"
    return target["format"].replace("text", "txt") + ".gz" * is_zipped


def _as_read(writer):
    """The writer's fields, as a reader that declares nothing gets them."""
    format_, folders = writer.target["format"], writer.target.get("partitionBy", [])
    if format_ == "text":
        return {"text": SOURCE["payload"]}
    flat = ("time", "list", "struct")
    as_text = {
        "csv": flat,
        "xlsx": flat,
        "xml": ("time", "key", "number"),
        "json": ("time",),
        "jsonl": ("time",),
    }
    fields = {name: each for name, each in writer.fields.items() if name not in folders}
    fields |= {name: writer.fields[name] for name in folders}
    return {
        name: replace(each, is_text=True)
        if each.role in as_text.get(format_, ()) or (name in folders and each.type != "VARCHAR")
        else each
        for name, each in fields.items()
    }


def declared(fields, names):
    return [{"name": name, "type": fields[name].type} for name in names]


def _declare(dice, job, *, is_positional=False):
    how = "columns" if is_positional else dice.pick(["columns", "columnTypes", None])
    if how == "columns":
        names = list(job.fields) if is_positional else dice.some(job.fields, least=6)
        job.fields = {name: job.fields[name] for name in names}
    else:
        names = [name for name, each in job.fields.items() if how and (each.is_text or dice.chance(0.2))]
    if names:
        job.source[how] = declared(job.fields, names)
        job.fields |= {name: replace(job.fields[name], is_text=False) for name in names}


def finding(dice, target):
    """The options with which a reader finds those files, and takes them apart."""
    path, format_ = target["path"], target["format"]
    glob = f"{path}/{'**/' if target.get('partitionBy') or dice.chance(0.3) else ''}*.{extension(target)}"
    options = {"path": glob if dice.chance(0.35) else path}
    options |= {"format": format_} if format_ == "text" or dice.chance(0.3) else {}
    options |= {"delimiter": target.get("delimiter", ",")} if format_ == "csv" and dice.chance(0.4) else {}
    return options | ({"header": False} if target.get("header") is False else {})


def _open(dice, job, read, *, may_look_up):
    keys = job.having("key")
    if may_look_up and keys and "paid" not in job.fields and dice.chance(0.1):
        job.add("files.read", connection="lake", path="in/payments", read=read)
        job.add("lookup", file=job.source, keys=[{"field": "ref", "column": keys[0]}], onMultiple="All")
        job.fields = {"ref": job.fields.pop(keys[0]), "paid": COUNT} | job.fields
        return
    job.source["read"] = read
    if (times := job.having("time", is_text=None)) and dice.chance(0.25):
        job.source["eventTime"], job.has_time = {"field": times[0], "lateness": "30d"}, True
    job.add("files.read")["config"] = job.source


def _job(dice, name, writer, *, is_last):
    read, mode = dice.pick(
        [("New", "Append")] * 4 + [("All", "Replace")] * 4 + [("New", "Replace"), ("All", "Append")]
    )
    source = finding(dice, writer.target) if writer else {"path": "in/orders"}
    fields = _as_read(writer) if writer else SOURCE | {"placed": replace(SOURCE["placed"], is_text=True)}
    if "header" in source:
        fields = {
            name: each for name, each in fields.items() if name not in writer.target.get("partitionBy", [])
        }
    job = Job(name, {"connection": "lake", **source}, {"mode": mode}, fields)
    job.on_error = dice.pick(["Fail", "Fail", "Route", "Route", "Discard"])
    job.after = [writer.name] if writer and dice.chance(0.6) else []
    _declare(dice, job, is_positional="header" in source)
    _open(dice, job, read, may_look_up=bool(writer))
    for _ in range(dice.randint(1, 3)):
        dice.apply(PROCESSORS, job)
    if dice.chance(0.5 if is_last else 0.1):
        dice.apply([*_SUMMARIES, *_SUMMARIES, kept], job)
    if not is_last:
        format_ = dice.pick(each for each in FORMATS if each != "text" or job.having("document"))
        if format_ == "text":
            job.fields = {name: job.fields[name] for name in job.having("document")}
            job.add("select", keep=list(job.fields))
        job.target |= {"path": f"data/{name}", **layout(dice, job, format_)}
    return job


def generate(dice):
    names, chain = dice.pick([("clean", "report"), ("clean", "report"), ("clean", "mart", "report")]), []
    for name in names:
        chain.append(_job(dice, name, chain[-1] if chain else None, is_last=name == names[-1]))
    return chain
