"""The stages of Transformer, StreamSets' engine on Spark. They name fields without a slash."""

import sqlglot
from sqlglot.errors import ErrorLevel, SqlglotError

from headrace.api.model import Json
from headrace.importers.streamsets import formats, systems
from headrace.importers.streamsets.chain import Chain, as_table
from headrace.importers.streamsets.options import Options
from headrace.importers.streamsets.origins import add_records
from headrace.translate import GapError
from headrace.translate.quoting import column, escaped

_AGGREGATES = {
    "SUM": "sum({})",
    "COUNT": "count({})",
    "COUNT_DISTINCT": "count(DISTINCT {})",
    "AVG": "avg({})",
    "MEAN": "avg({})",
    "MIN": "min({})",
    "MAX": "max({})",
}


def raw_data(chain: Chain) -> None:
    options = chain.options
    options.only("schemaMode", "INFER")
    text = options.written("rawData")
    if options.only("dataFormat", "JSON", "CSV") == "JSON":
        records = formats.json_records(text)
    else:
        options.only("csvHeader", "true")
        records = formats.csv_records(text, options.fixed("csvDelimiter") or ",", 0, has_header=True)
        chain.remark("its values are text; add a convert stage for those that are numbers")
    options.pass_over("FormatConfig|parseErrorMode|noReload")
    add_records(chain, records)


def file_writer(chain: Chain) -> None:
    options = chain.options
    format_ = options.choice(
        "dataFormat", {"JSON": "jsonl", "CSV": "csv", "PARQUET": "parquet", "AVRO": "avro"}
    )
    path = options.needed("path").removeprefix("file://")
    if "://" in path:
        raise GapError(f"there is no stage for {path.partition('://')[0]} paths")
    config: dict[str, Json] = {
        "connection": systems.volume(chain),
        "path": path,
        "format": format_,
        "mode": options.choice("writeMode", {"APPEND": "Append", "OVERWRITE": "Replace"}),
        "partitionBy": _names(options, "partitionByColumns"),
    }
    if format_ == "csv":
        config |= {"header": options.flag("csvHeader"), "delimiter": options.fixed("csvDelimiter") or None}
    options.pass_over("FormatConfig")
    chain.add("files.write", config)


def _names(options: Options, name: str) -> list[str]:
    return [escaped(options.parameters.fixed(each, options.remark)) for each in options.texts(name)]


def aggregate(chain: Chain) -> None:
    fields = [
        {
            "name": each.needed("outputField"),
            "expr": each.choice("aggregateType", _AGGREGATES).format(column(each.fixed("aggregateField"))),
        }
        for each in chain.options.entries("aggrTypeAndFields")
    ]
    chain.add("aggregate", {"groupBy": _names(chain.options, "groupByFields"), "fields": fields})


def sort(chain: Chain) -> None:
    orders = {"ASC": "NULLS FIRST", "DESC": "DESC NULLS LAST"}
    keys = [
        f"{column(it.fixed('col'))} {it.choice('order', orders)}" for it in chain.options.entries("configs")
    ]
    table = chain.table()
    chain.add("sql", {"query": f"SELECT * FROM {table} ORDER BY {', '.join(keys)}"})


def dimension(chain: Chain) -> None:
    """A slowly changing dimension of type 1, or of type 2 with a version number."""
    if len(chain.inputs) != 2:
        raise GapError("it needs two inputs: the dimension, and the changes")
    options, (master, changes) = chain.options, map(as_table, chain.inputs)
    keys = ", ".join(
        column(options.parameters.fixed(it, chain.remark)) for it in options.texts("naturalKeyColumns")
    )
    tracked = options.entries("managedColumnConfigs")
    keeps_history = options.only("scdType", "TYPE_2", "TYPE_1") == "TYPE_2"
    if [each.fixed("managedColumnType") for each in tracked] != ["VERSION_INCREMENT"] * keeps_history:
        raise GapError("of tracking fields, only one version number of type 2 is translated")
    options.refuse("type2IncludeFields", "type2ExcludeFields")
    version = column(tracked[0].fixed("managedColumnName")) if keeps_history else ""
    latest = f" QUALIFY {version}::BIGINT = max({version}::BIGINT) OVER (PARTITION BY {keys})" * keeps_history
    values = f"* EXCLUDE (is_change{f', {version}' * keeps_history})"
    newest = "arg_max" if options.flag("copyNullsFromOriginal") else "arg_max_null"
    lines = [
        f"WITH known AS (SELECT *, false AS is_change FROM {master}{latest}",
        f"  UNION ALL BY NAME SELECT *, true AS is_change FROM {changes}),",
        f"changed AS (SELECT {newest}(COLUMNS({values}), is_change) FROM known GROUP BY {keys}",
        f"  EXCEPT SELECT {values} FROM known WHERE NOT is_change)",
    ]
    if options.flag("outputFullMasterData"):
        kept = f"* REPLACE ({version}::BIGINT AS {version}) FROM {master}"
        unchanged = f"* FROM {master} ANTI JOIN changed USING ({keys})"
        lines.append(f"SELECT {kept if keeps_history else unchanged} UNION ALL BY NAME")
    numbered = (
        f"SELECT changed.*, coalesce(was.{version}::BIGINT, 0) + 1 AS {version}\n"
        f"FROM changed LEFT JOIN (FROM known WHERE NOT is_change) AS was USING ({keys})"
    )
    chain.add("sql", {"query": "\n".join([*lines, numbered if keeps_history else "SELECT * FROM changed"])})
    options.pass_over("extraColumnMode|timestampBasis|type2ForAllChanges")
    chain.remark("a field that only the changes have is kept")


def evaluator(chain: Chain) -> None:
    for each in chain.options.entries("expressions"):
        each.refuse("enableCastToType")
        try:
            tree = sqlglot.parse_one(each.fixed("sqlExpression"), read="spark")
            sql = tree.sql("duckdb", unsupported_level=ErrorLevel.RAISE)
        except SqlglotError:
            raise GapError(f"the Spark SQL of {each.fixed('fieldName')} is not translated") from None
        chain.compute(each.fixed("fieldName"), escaped(sql))
