"""Sources, sinks and actions on PostgreSQL, MySQL and Snowflake."""

import re

from headrace.importers import jdbc
from headrace.importers.cdap.chain import Chain
from headrace.importers.cdap.schemas import Shape
from headrace.importers.cdap.storage import narrow
from headrace.importers.draft import Credential
from headrace.translate import GapError

DRIVERS = {
    **dict.fromkeys(("Mysql", "Mariadb", "CloudSQLMySQL", "AuroraMysql"), "mysql"),
    **dict.fromkeys(("Postgres", "CloudSQLPostgreSQL", "AuroraPostgres"), "postgresql"),
}
_MODES = {"insert": "Append", "upsert": "Upsert"}


def read(chain: Chain) -> None:
    properties = chain.properties
    connection, found = _database(chain)
    properties.refuse("patternToReplace")
    # Splits are a matter of speed, so the whole is read as one.
    query = properties.text("importQuery").replace("$CONDITIONS", "1 = 1").strip().rstrip(";")
    if not query:
        raise GapError("it has no importQuery")
    chain.add(f"{found.type}.read", {"connection": connection, "query": query, "read": "All"})
    if case := properties.choice(
        "columnNameCase", {"upper": "upper", "lower": "lower", "no change": ""}, "no change"
    ):
        chain.add("select", {"renameAll": f"{case}(name)"})
    if "${" not in chain.macros.filled(properties.raw("schema")) and (schema := properties.schema()):
        chain.keep(schema.types)
        chain.shape = Shape(schema.types)


def write(chain: Chain) -> None:
    properties = chain.properties
    connection, found = _database(chain)
    mode = properties.choice("operationName", _MODES, "insert")
    *schemas, table = re.split(r"\.(?![^{]*\})", properties.text("tableName"))
    schema = ".".join(schemas)
    if not table:
        raise GapError("tableName is not set")
    default = found.schema or ("public" if found.type == "postgres" else found.config["database"])
    narrow(chain)
    if columns := properties.items("columns"):
        chain.keep(columns)
    config = {
        "connection": connection,
        "schema": properties.text("dbSchemaName") or schema.strip('"`') or default,
        "table": table.strip('"`'),
        "mode": mode,
        "keys": chain.names(properties.items("relationTableKey")) if mode == "Upsert" else None,
        # CDAP never changes a table.
        "drift": "Fail",
    }
    chain.add(f"{found.type}.write", config)


def execute(chain: Chain) -> None:
    connection, found = _database(chain)
    if not (query := chain.properties.text("query").strip()):
        raise GapError("query is not set")
    chain.add(f"{found.type}.execute", {"connection": connection, "sql": query})


def _database(chain: Chain) -> tuple[str, jdbc.Database]:
    properties = chain.properties
    if "conn(" in properties.raw("connection"):
        raise GapError("its connection is kept in CDAP, and the export does not hold it")
    if chain.node.plugin == "Snowflake":
        return _snowflake(chain)
    properties.refuse("initQueries")
    arguments = dict(properties.pairs("connectionArguments", ";", "="))
    if tls := properties.fixed("useSSL"):
        arguments["useSSL"] = str(tls.lower() in ("yes", "true", "require")).lower()
    found = jdbc.database(_url(chain), arguments)
    if found.ignored:
        chain.remark(f"these properties of the driver are left out: {', '.join(found.ignored)}")
    config = {**found.config, "user": properties.fixed("user") or found.config["user"]}
    password = properties.credential("password")
    secrets = {"password": password if password != Credential() else Credential(found.password)}
    title = f"{found.type} {config['database'] or config['host']}"
    return chain.setting.migration.connection(title, found.type, config, secrets), found


def _snowflake(chain: Chain) -> tuple[str, jdbc.Database]:
    properties = chain.properties
    properties.refuse("keyPairEnabled", "oauth2Enabled", "copyOptions")
    options = {"account": "accountName", "user": "username", "database": "database", "schema": "schemaName"}
    config = {option: properties.needed(name) for option, name in options.items()}
    config |= {name: value for name in ("warehouse", "role") if (value := properties.fixed(name))}
    secrets = {"password": properties.credential("password")}
    name = chain.setting.migration.connection(f"snowflake {config['database']}", "snowflake", config, secrets)
    return name, jdbc.Database("snowflake", config, None, config["schema"], [])


def _url(chain: Chain) -> str:
    properties, plugin = chain.properties, chain.node.plugin
    if not (driver := DRIVERS.get(plugin)):
        return properties.needed("connectionString")
    host = properties.needed("connectionName" if plugin.startswith("CloudSQL") else "host")
    properties.raw("instanceType")
    if re.fullmatch(r"[^:]+(:[^:]+){2,3}", host):
        raise GapError("a Cloud SQL instance is reached by its address here; put that in connectionName")
    port = properties.number("port")
    return f"jdbc:{driver}://{host}{f':{port}' if port else ''}/{properties.needed('database')}"
