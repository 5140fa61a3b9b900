"""The edits that people make to a chain of Jobs.

An edit picks its column or option blindly, so whether it does harm depends on what the readers happen to
use. Each takes the Job to edit and the Jobs after it, and changes them in place.
"""

import json
import re
from copy import deepcopy
from dataclasses import dataclass, field

from tests.oracles import chains
from tests.oracles.chains import FORMATS, PROCESSORS


@dataclass
class Edit:
    name: str
    chain: list[chains.Job]
    # The position of the first Job that is edited.
    at: int
    # The old names of columns that the readers were told about, by their new ones.
    renames: dict[str, str] = field(default_factory=dict)
    # Whether it changes values without meaning to change which rows a reader gives.
    keeps_rows: bool = False


def _set(job, name, expr):
    job.add("compute", fields=[{"name": name, "expr": expr}])


def _of_type(job, *types):
    return [each for each in job.stages if each["type"] in types]


# Columns.


def add_a_column(dice, job, _):
    chains.computed(dice, job)


def add_a_column_in_front(dice, job, _):
    expr, _ = chains.formula(dice, job)
    job.add("sql", query=f"SELECT {expr} AS {job.fresh('first')}, * FROM {job.one_lane()}")


def add_a_column_that_a_reader_has(dice, job, readers):
    _set(job, dice.pick(name for each in readers for name in each.fields if name not in job.fields), "'x'")


def copy_a_column(dice, job, _):
    _set(job, job.fresh("copy"), dice.pick(job.fields))


def drop_a_column(dice, job, _):
    name = dice.pick(job.fields if len(job.fields) > 1 else [])
    job.add(
        "select", **dice.pick([{"drop": [name]}, {"keep": [each for each in job.fields if each != name]}])
    )


def rename_a_column(dice, job, _):
    old = dice.pick(job.fields)
    job.add("select", rename=[{"from": old, "to": dice.pick(["other", "other", old.upper()])}])


def rename_a_column_everywhere(dice, job, readers):
    old = dice.pick(job.fields)
    job.add("select", rename=[{"from": old, "to": "other"}])
    for options in (job.target, *(each for reader in readers for each in _options(reader))):
        options |= json.loads(re.sub(rf"\b{old}(?![a-z0-9])(?!\":)", "other", json.dumps(options)))
    return {"renames": {"other": old}}


def _options(job):
    return [job.target, *(each["config"] for each in job.stages)]


def reorder_the_columns(dice, job, _):
    job.add("select", keep=dice.sample(list(job.fields), len(job.fields)))


def retype_a_column(dice, job, _):
    types = {
        "key": ["VARCHAR", "INTEGER", "DOUBLE"],
        "number": ["VARCHAR", "DOUBLE", "DECIMAL(18,3)"],
        "time": ["VARCHAR", "TIMESTAMPTZ"],
        "list": ["JSON"],
        "struct": ["JSON"],
    }
    name = dice.pick(job.having(*types))
    job.add("convert", fields=[{"name": name, "type": dice.pick(types[job.fields[name].role])}])


def reshape_a_column(dice, job, _):
    forms = {
        "list": ["array_to_string({0}, ',')", "{0}[1]"],
        "struct": [
            "struct_pack(mobile := {0}.phone, city := {0}.city)",
            "struct_pack(phone := {0}.phone)",
            "struct_insert({0}, zip := '89073')",
        ],
        "time": ["epoch_ms({0})", "CAST({0} AS DATE)", "strftime({0}, '%d/%m/%Y %H:%M')"],
        "number": ["{0} > 9", "[{0}]"],
    }
    name = dice.pick(job.having(*forms))
    _set(job, name, dice.pick(forms[job.fields[name].role]).format(name))


def change_some_values(dice, job, _):
    forms = {"number": "{0} + 1", "word": "upper({0})", "country": "replace({0}, 'SE', 'FR')"}
    name = dice.pick(job.having(*forms))
    _set(job, name, forms[job.fields[name].role].format(name))


def read_other_columns(dice, job, _):
    columns = job.source.get("columns", [])
    missing = [name for name in chains.SOURCE if name not in [each["name"] for each in columns]]
    if columns and missing and job.name == "clean" and dice.chance(0.5):
        columns += chains.declared(chains.SOURCE, [dice.pick(missing)])
    else:
        columns.remove(dice.pick(columns[1:]))


def write_the_source(_dice, job, _):
    job.target["includeMetadata"] = ["_hr_source"]


# Stages.


def add_a_filter(dice, job, _):
    chains.filtered(dice, job)


def change_a_filter(dice, job, _):
    config = dice.pick(_of_type(job, "filter"))["config"]
    config["where"] = dice.pick(["true", f"({config['where']}) IS NOT NULL"])


def add_a_stage(dice, job, _):
    dice.apply([*PROCESSORS, chains.aggregated], job)


def remove_a_stage(dice, job, _):
    _remove(
        job,
        dice.pick(
            each for each in job.stages if each["type"] not in ("files.read", "route", "discard", "join")
        ),
    )


def _remove(job, removed):
    job.stages.remove(removed)
    name, inputs = removed["name"], removed["inputs"]
    for lanes in (job.lanes, *(each["inputs"] for each in job.stages)):
        lanes[:] = [new for lane in lanes for new in (inputs if lane == name else [lane])]
    for each in _of_type(job, "sql", "join"):
        each["config"] = json.loads(re.sub(rf"\b{name}\b", inputs[0], json.dumps(each["config"])))


def mask_a_column(dice, job, _):
    name = dice.pick(job.having("secret", "secret", "word", "country", "key", "document"))
    job.add("mask", fields=[{"name": name, "method": dice.pick(["Hash", "Hash", "Hidden", "SetNull"])}])
    return {"keeps_rows": True}


def weaken_a_mask(dice, job, _):
    mask = dice.pick(_of_type(job, "mask"))
    if dice.chance(0.5):
        _remove(job, mask)
    else:
        entry = mask["config"]["fields"][0]
        entry["when"] = f"CAST({entry['name']} AS VARCHAR) NOT LIKE '%0%'"


# Files.

_LAYOUT = ("format", "compression", "delimiter", "header")


def change_the_format(dice, job, _):
    format_ = dice.pick(each for each in FORMATS if each not in (job.target["format"], "text"))
    job.target = {key: value for key, value in job.target.items() if key not in _LAYOUT} | {"format": format_}


def change_the_compression(dice, job, _):
    choices = {"parquet": ["gzip", "zstd", "snappy"], "avro": [], "xlsx": []}.get(
        job.target["format"], ["gzip", "none"]
    )
    job.target["compression"] = dice.pick(
        each for each in choices if each != job.target.get("compression", "none")
    )


def change_the_csv(dice, job, _):
    target = job.target
    delimiter = dice.pick(each for each in ",;|\t:" if each != target.get("delimiter", ","))
    choices = [{"delimiter": delimiter}, {"header": not target.get("header", True)}]
    target |= dice.pick([*choices, *choices, {"byteOrderMark": True}] if target["format"] == "csv" else [])


def change_the_partitions(dice, job, _):
    old = job.target.get("partitionBy", [])
    name = dice.pick(
        each for each in job.having("country", "key", "number", "word", "time") if each not in old
    )
    job.target["partitionBy"] = dice.pick(
        [[], [name], [*old, name]] if old else [[name]] * (len(job.fields) > 1)
    )


def move_the_files(dice, job, _):
    job.target["path"] += dice.pick(["-v2", "/v2"])


def change_the_mode(_dice, job, _):
    read, job.target["mode"] = ("All", "Replace") if job.target["mode"] == "Append" else ("New", "Append")
    for each in _of_type(job, "files.read"):
        each["config"]["read"] = read


def change_the_file_size(_dice, job, _):
    job.target["maxFileSize"] = "64Mi"


_OF_LAYOUT = [
    change_the_format,
    change_the_compression,
    change_the_csv,
    change_the_csv,
    change_the_partitions,
]
_OF_LAYOUT += [change_the_format, change_the_partitions, move_the_files]


def change_the_layout_with_the_reader(dice, job, readers):
    reader, was_positional = readers[0], job.target.get("header") is False
    if job.target["format"] == "text":
        raise IndexError
    if dice.apply(_OF_LAYOUT, job, readers)[0] is move_the_files:
        job.moved = "-moved"
    for key in _LAYOUT:
        reader.source.pop(key, None)
    reader.source |= chains.finding(dice, job.target)
    if job.target.get("delimiter") == ":":
        reader.source["delimiter"] = ":"
    if job.target.get("header") is False and not was_positional:
        reader.source.pop("columnTypes", None)
        folders = job.target.get("partitionBy", [])
        reader.source["columns"] = chains.declared(
            job.fields, [each for each in job.fields if each not in folders]
        )


_OF_ANY_JOB = [add_a_column] * 4 + [add_a_filter, change_a_filter, add_a_stage, add_a_stage, remove_a_stage]
_OF_ANY_JOB += [weaken_a_mask, read_other_columns]
_OF_A_WRITER = [*_OF_ANY_JOB, *_OF_LAYOUT, *[change_the_layout_with_the_reader] * 4]
_OF_A_WRITER += [drop_a_column, rename_a_column, retype_a_column, reshape_a_column, change_some_values] * 2
_OF_A_WRITER += [rename_a_column_everywhere, mask_a_column] * 2
_OF_A_WRITER += [add_a_column_in_front, add_a_column_that_a_reader_has, copy_a_column, reorder_the_columns]
_OF_A_WRITER += [write_the_source, change_the_mode, change_the_file_size, add_a_filter]


def edit(dice, chain):
    chain = deepcopy(chain)
    is_of_the_last = dice.chance(0.07)
    at = len(chain) - 1 if is_of_the_last else dice.randrange(len(chain) - 1)
    chosen, options = dice.apply(_OF_ANY_JOB if is_of_the_last else _OF_A_WRITER, chain[at], chain[at + 1 :])
    return Edit(chosen.__name__, chain, at, **options or {})
