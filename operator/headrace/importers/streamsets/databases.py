"""Stages that read and write tables: PostgreSQL and MySQL by JDBC or their logs, and Snowflake."""

import re
from dataclasses import replace

from headrace.api.model import Json
from headrace.importers.streamsets import systems
from headrace.importers.streamsets.chain import Chain
from headrace.importers.streamsets.flow import OF_TABLES, SCHEMA_NAME, TABLE_NAME, Flow
from headrace.importers.streamsets.options import Options
from headrace.importers.streamsets.origins import add_origin
from headrace.translate import GapError
from headrace.translate.quoting import escaped
from headrace.translate.streamsets.scope import OPERATION, by_operation
from headrace.translate.streamsets.values import Value

_RISING = re.compile(
    r"(.*\b(?:WHERE|AND)\s+\S+?\s*>=?\s*'?\$\{OFFSET\}.*?)\s+ORDER\s+BY\s+[\w.\"`]+(?:\s+ASC)?[\s;]*",
    re.IGNORECASE | re.DOTALL,
)


def _table_names(entry: Options, schema: str | None, *options: str) -> list[str]:
    entry.refuse("tableExclusionPattern", "schemaExclusionPattern", "excludePattern")
    is_listed = entry.flag("isTablePatternListProvided")
    listed = [entry.parameters.fixed(each, entry.remark) for each in entry.texts("tablePatternList")]
    schema = entry.fixed("schema") or schema or "%"
    names = listed if is_listed else [entry.fixed(*options) or "%"]
    return [f"{schema}.{each}".replace("%", "*").replace("\\_", "_") for each in names]


def multitable(chain: Chain) -> None:
    options = chain.options
    connection, database = systems.database(chain)
    options.refuse("convertTimestampToString")
    schema = database.config["database"] if database.type == "mysql" else database.schema
    tables = []
    for each in options.entries("tableConfigs"):
        each.refuse("offsetColumnToInitialOffsetValue")
        keys = each.texts("offsetColumns") if each.flag("overrideDefaultOffsetColumns") else []
        if len(keys) > 1 or (not keys and chain.setting.follows):
            raise GapError(
                "it follows tables by columns that the export does not name as one; set replicationKey"
            )
        if not keys:
            chain.remark("each run reads its tables whole; set replicationKey to read only what is new")
        key = options.parameters.template(keys[0], chain.remark) if keys else None
        where = each.template("extraOffsetColumnConditions") or None
        names = _table_names(each, schema, "tablePattern")
        tables += [{"name": name, "replicationKey": key, "where": where} for name in names]
    options.pass_over("timeZoneID|quoteChar|unknownTypeAction|createJDBCHeaders|noMoreDataEventDelay")
    add_origin(chain, f"{database.type}.read", {"connection": connection, "tables": tables})
    chain.flow = Flow(OF_TABLES)


def query(chain: Chain) -> None:
    options = chain.options
    connection, database = systems.database(chain)
    options.refuse("txnIdColumnName", "convertTimestampToString")
    options.only("jdbcRecordType", "LIST_MAP")
    text, start, config = options.written("query"), options.fixed("initialOffset"), dict[str, Json]()
    seconds = f"{options.number('queryInterval', default=10) or 1}s"
    if options.flag("isIncrementalMode", default=True):
        if not (found := _RISING.fullmatch(text)):
            raise GapError("its query is not of the form SELECT ... WHERE key > ${OFFSET} ORDER BY key")
        text = found[1]
        config = {"replicationKey": options.needed("offsetColumn"), "pollInterval": seconds}
    elif chain.setting.follows:
        config = {"reloadInterval": seconds}
    text = re.sub(r"(?i)\$\{OFFSET\}", lambda _: start, text)
    text = options.parameters.fixed(text, chain.remark).strip().removesuffix(";")
    options.pass_over("offsetColumn|unknownTypeAction|[jJ](dbc|DBC)NsHeader|noMoreData|disableValidation")
    add_origin(chain, f"{database.type}.read", {"connection": connection, "query": escaped(text), **config})


def postgres_log(chain: Chain) -> None:
    options = chain.options
    connection, _ = systems.database(chain)
    if len(options.texts("postgresChangeTypes")) not in (0, 3):
        raise GapError("it reads only some kinds of change, and a changelog here has all")
    entries = options.entries("schemaTableConfigs")
    names = [name for each in entries for name in _table_names(each, None, "table")] or ["*.*"]
    options.pass_over(r"start(Value|Date|LSN)|[sS]lot|dbTimeZone|nsupportedField")
    _add_log(chain, "postgres.read", connection, names, [])
    chain.remark("each record is one changed row, so no script has to unpack transactions")
    chain.flow = Flow(OF_TABLES, roots=(), is_changelog=True)


def mysql_log(chain: Chain) -> None:
    options = chain.options
    connection, _ = systems.database(chain)
    included, excluded = (
        [each.strip().replace("%", "*") for each in options.fixed(name).split(",") if each.strip()]
        for name in ("includeTables", "ignoreTables")
    )
    options.pass_over("serverId|startFromBeginning|initialOffset")
    _add_log(chain, "mysql.read", connection, included or ["*.*"], excluded)
    chain.remark("/Data and /OldData are the record itself, and a delete has only its key")
    derived = {
        "Type": by_operation("INSERT", "UPDATE", "DELETE"),
        "Table": TABLE_NAME,
        "Database": SCHEMA_NAME,
    }
    chain.flow = Flow(OF_TABLES, derived=derived, roots=(("Data",), ("OldData",)), is_changelog=True)


def _add_log(chain: Chain, type_: str, connection: str, names: list[str], excluded: list[str]) -> None:
    tables = [{"name": each} for each in names]
    config = {"connection": connection, "method": "LogBased", "tables": tables, "excludeTables": excluded}
    add_origin(chain, type_, config)
    chain.remark("it copies the tables first, and then follows the log from there")


def _place(chain: Chain, as_in_source: Value, *names: str) -> str | None:
    """A table or a schema. None is the one that the record came from."""
    if "record:" not in (text := chain.options.written(*names)):
        return chain.options.template(*names) or None
    if chain.value(text) != as_in_source:
        raise GapError(f"{names[0]} depends on the record, other than by the name of its own table")
    return None


def _write(chain: Chain, type_: str, config: dict[str, Json], *, applies_changes: bool) -> None:
    if applies_changes and chain.flow.attributes.get(OPERATION, OF_TABLES[OPERATION]) != OF_TABLES[OPERATION]:
        raise GapError(f"a stage above sets {OPERATION}, but here only an origin decides the operation")
    chain.drop_carriers()
    if chain.flow.is_changelog and not applies_changes:
        config["includeMetadata"] = ["_hr_op"]
        chain.remark("each change is appended as a row, with _hr_op")
    chain.add(
        type_, {**config, "mode": "Upsert" if applies_changes and chain.flow.is_changelog else "Append"}
    )


def producer(chain: Chain) -> None:
    options = chain.options
    connection, database = systems.database(chain)
    options.only("defaultOperation", "INSERT")
    options.only("changeLogFormat", "NONE", "MySQLBinLog")
    table = _place(chain, TABLE_NAME, "tableNameTemplate", "tableName")
    default = database.config["database"] if database.type == "mysql" else database.schema or "public"
    schema = _place(chain, SCHEMA_NAME, "schema") if options.written("schema") else default
    if table and "." in table and not options.written("schema"):
        schema, table = table.split(".", 1)
    entries = [each for each in options.entries("columnNames") if each.written("columnName")]
    for each in entries:
        each.only("paramValue", "?")
        chain.compute(each.fixed("columnName"), chain.field(each.path("field")).as_result())
    columns = {each.fixed("columnName").lower() for each in entries}
    sources = {chain.flow.located(each.path("field"))[:1] for each in entries}
    if used := sorted(str(name) for path in sources for name in path if str(name).lower() not in columns):
        chain.add("select", {"drop": used, "optional": True})
    options.pass_over("unsupportedAction|useMultiRow|maxPrepStmt|rollbackOnError|encloseTableName")
    chain.remark("a field that the table has no column for fails the run; drop it with select")
    config = {"connection": connection, "schema": schema, "table": table, "drift": "Fail"}
    _write(chain, f"{database.type}.write", config, applies_changes=True)


def snowflake(chain: Chain) -> None:
    options = chain.options
    options.refuse("alwaysCreateVarcharColumns", "replaceNewLines", "ignoreFieldsWithInvalidTypes")
    config: dict[str, Json] = {
        "connection": systems.snowflake(chain),
        "schema": _place(chain, SCHEMA_NAME, "schema"),
        "table": _place(chain, TABLE_NAME, "table"),
        "drift": "Follow" if options.flag("dataDriftEnabled", default=True) else "Fail",
    }
    if (row := options.path("rowFieldPath")) not in chain.flow.roots:
        chain.keep([name := chain.name_of(row)])
        chain.lift(name)
    if ignored := [each.strip() for each in options.fixed("ignoreFields").split(",") if each.strip()]:
        chain.add("select", {"drop": ignored, "optional": True})
    applies_changes = options.flag("cdcData")
    if applies_changes and chain.flow.follows_gap:
        chain.flow = replace(chain.flow, is_changelog=True)
    config["tables"] = [
        {"source": f"*.{each.fixed('table').rpartition('.')[2]}", "keys": each.texts("keyColumns")}
        for each in options.entries("tableKeyBeans")
        if applies_changes
    ]
    chain.remark("it loads through a temporary stage of its own, and an absent field is NULL")
    options.pass_over(
        r"[sS]tage|[pP]ipe|Default$|config\.data\.|customSnowflake|upperCase|Pem$|AutoCreate|purge"
    )
    _write(chain, "snowflake.write", config, applies_changes=applies_changes)
