"""The plugins that work on one record at a time."""

from headrace.importers.cdap.chain import ORIGINAL, Chain
from headrace.importers.cdap.schemas import ABSENT, SIMPLE, Shape
from headrace.importers.cdap.wrangler.documents import SIMPLE_PATH
from headrace.importers.cdap.wrangler.text import DIGESTS
from headrace.importers.names import slug, unused
from headrace.sql import identifier
from headrace.translate import GapError, java
from headrace.translate.jexl.values import INTEGERS, Value
from headrace.translate.quoting import column, escaped, quoted

_CSV_FORMATS = {"default": ",", "excel": ",", "rfc4180": ",", "tdf": "\t", "pipe delimited": "|", "pdl": "|"}
_ERROR_FIELDS = {"messageField": "message", "codeField": "code", "stageField": "stage"}
_SWITCHES = {
    "equals": "{} = {}",
    "not_equals": "{} <> {}",
    "contains": "contains({}, {})",
    "not_contains": "NOT contains({}, {})",
    "starts_with": "starts_with({}, {})",
    "ends_with": "ends_with({}, {})",
    "in": "list_contains(split({1}, '|'), {0})",
    "not_in": "NOT list_contains(split({1}, '|'), {0})",
    "matches": "regexp_full_match({}, {})",
}


def projection(chain: Chain) -> None:
    """It drops or keeps, then converts, then renames."""
    properties = chain.properties
    dropped, kept = properties.items("drop"), properties.items("keep")
    if dropped and kept:
        raise GapError("it has both drop and keep, which CDAP refuses")
    chain.drop(dropped)
    if kept:
        order = [each.lower() for each in chain.shape.types]
        chain.keep(sorted(kept, key=lambda name: [*order, name.lower()].index(name.lower())))
    types = {name: SIMPLE.get(type_.lower(), "") for name, type_ in properties.pairs("convert")}
    if not all(types.values()):
        raise GapError("convert names a type that is not simple")
    for name, type_ in types.items():
        value = chain.get(name)
        if type_ in INTEGERS and value.type in ("FLOAT", "DOUBLE"):
            chain.set(name, Value(f"floor({value.sql} + 0.5)", "DOUBLE"))
    chain.cast(types)
    chain.rename(dict(properties.pairs("rename")))


def parse_csv(chain: Chain) -> None:
    properties, schema = chain.properties, chain.output_schema()
    custom = properties.fixed("delimiter")
    delimiter = properties.choice("format", {**_CSV_FORMATS, "custom": custom}, "default")
    name = properties.needed("field")
    chain.on_error = chain.rejection
    chain.carry_original()
    # A field of the schema that the input has is passed through, and takes no value of the line.
    parsed = Shape({it: type_ for it, type_ in schema.types.items() if not chain.shape.find(it)})
    _parse(chain, name, parsed, {"format": "csv", "delimiter": delimiter, "columns": parsed.columns()})
    chain.conform(schema)


def parse_json(chain: Chain) -> None:
    schema, paths = chain.output_schema(), dict(chain.properties.pairs("mapping"))
    if not all(map(SIMPLE_PATH.fullmatch, paths.values())):
        raise GapError("only a path of names and indexes, such as $.a.b[0], is translated")
    parsed = Shape({it: type_ for it, type_ in schema.types.items() if not paths or it in paths})
    steps = {name: path[1:].replace("]", "").replace("[", ".")[1:] for name, path in paths.items()}
    columns = [{**it, "path": steps.get(it["name"], "").replace(".", "/") or None} for it in parsed.columns()]
    _parse(chain, chain.properties.needed("field"), parsed, {"format": "json", "columns": columns})
    chain.conform(schema)


def _parse(chain: Chain, name: str, parsed: Shape, config: dict[str, object]) -> None:
    chain.cast({name: "VARCHAR"})
    chain.add("parse", {"field": escaped(name), "keep": True, **config})
    chain.shape.types |= parsed.types


def format_json(chain: Chain) -> None:
    schema = chain.output_schema()
    members = ", ".join(chain.get(each).sql for each in chain.all_names())
    chain.set(next(iter(schema.types)), Value(f"CAST(to_json(struct_pack({members})) AS VARCHAR)"))
    chain.conform(schema)


def hasher(chain: Chain) -> None:
    function = chain.properties.choice("hash", {name.lower(): it for name, it in DIGESTS.items()}, "md5")
    for name in chain.properties.items("fields"):
        if chain.get(name).type == "VARCHAR" or chain.get(name).is_untyped:
            chain.set(name, Value(f"{function}({chain.get(name).text})"))


def add_field(chain: Chain) -> None:
    properties = chain.properties
    text = chain.macros.sql_text(properties.raw("fieldValue"))
    chain.set(
        properties.needed("fieldName"),
        Value("CAST(uuid() AS VARCHAR)" if properties.flag("asUUID") else text),
    )


def add_fields(chain: Chain) -> None:
    for name, _, text in (each.partition(":") for each in chain.properties.raw("fieldValue").split(",")):
        chain.set(chain.macros.fixed(name, "a field's name").strip(), Value(chain.macros.sql_text(text)))


def clone(chain: Chain) -> None:
    name = unused("copy", chain.shape.types, "_")
    chain.set(name, Value(f"range({chain.properties.number('copies') or 1})"))
    chain.add("explode", {"field": name})
    chain.drop([name])


def split_records(chain: Chain) -> None:
    properties = chain.properties
    source, target = properties.needed("fieldToSplit"), properties.needed("outputField")
    chain.set(target, Value(java.split(chain.get(source).text, properties.fixed("delimiter"))))
    chain.add("explode", {"field": escaped(target), "keepEmpty": False})
    chain.conform(chain.output_schema())


def split_on_null(chain: Chain) -> None:
    value = chain.get(chain.properties.needed("field"))
    chain.properties.raw("modifySchema")
    lanes = [{"name": "is-null", "where": f"{value.sql} IS NULL"}]
    chain.add("route", {"lanes": lanes})
    chain.ports = {"null": "is-null", "nonnull": "default"}


def switch(chain: Chain) -> None:
    properties = chain.properties
    value, lanes = chain.get(properties.needed("routingField")), list[dict[str, str]]()
    tests = {}
    for port, rule in properties.pairs("portSpecification"):
        function, _, argument = rule.removesuffix(")").partition("(")
        if function.lower() not in _SWITCHES:
            raise GapError(f"the function {function} is not translated")
        tests[port] = _SWITCHES[function.lower()].format(value.text, quoted(argument))
    if properties.choice("nullHandling", {"null_port": True, "default_port": False}, "null_port"):
        tests = {properties.fixed("nullPort") or "Null": f"{value.sql} IS NULL", **tests}
    properties.choice("defaultHandling", {"default_port": None}, "default_port")
    for port, test in tests.items():
        name = unused(slug(port, "port"), {*chain.ports.values(), "default", "errors", "events", "main"})
        lanes.append({"name": name, "where": test})
        chain.ports[port] = name
    chain.ports[properties.fixed("defaultPort") or "Default"] = "default"
    chain.add("route", {"lanes": lanes, "match": "First"})


def collect_errors(chain: Chain) -> None:
    """The record as it entered the failing stage, and what went wrong."""
    types = {name: "VARCHAR" if it == ABSENT else it for name, it in chain.shape.types.items()}
    if chain.shape.is_open or not types or "ANY" in types.values():
        raise GapError("the export does not tell the fields of the records that fail")
    structure = ", ".join(f"{identifier(name)} {type_}" for name, type_ in types.items())
    record = (
        f"json_transform(coalesce(record -> '{ORIGINAL}', record), to_json({quoted(f'STRUCT({structure})')}))"
    )
    senders = " ".join(
        f"WHEN {quoted(lane.removesuffix('.errors'))} THEN {quoted(feed.sender)}"
        for feed in chain.feeds
        for lane in feed.lanes
    )
    told = {"message": "message", "code": "0", "stage": f"CASE stage {senders} END"}
    added = {name: part for option, part in _ERROR_FIELDS.items() if (name := chain.properties.fixed(option))}
    parts = [f"r.{column(name)}" for name in types] + [
        f"{told[it]} AS {column(name)}" for name, it in added.items()
    ]
    rows = f"SELECT {record} AS r, message, stage FROM {chain.table()}"
    chain.add("sql", {"query": f"SELECT {', '.join(parts)} FROM ({rows})"})
    chain.shape = Shape(
        types | {name: "INTEGER" if it == "code" else "VARCHAR" for name, it in added.items()}
    )
    chain.remark("its messages are Headrace's, and each code is 0")


def leave_out(chain: Chain) -> None:
    chain.properties.raw(*chain.properties.values)
    chain.remark("it changes no record, so it is left out")
