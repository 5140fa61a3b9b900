"""Stages that reach other systems: their Connections, their credentials, and runs on PostgreSQL."""

import base64
import shutil

import pytest
import yaml

from tests.importers.streamsets.exports import export, files, finisher, imported, raw, stage
from tests.support.postgres import PASSWORD, postgres_server

SECRET = "hunter2hunter2"


@pytest.fixture(scope="module")
def postgres():
    with postgres_server() as server:
        yield server


@pytest.fixture
def shop(postgres):
    database = postgres.database()
    database.run(
        """CREATE TABLE orders (id int PRIMARY KEY, customer int, note text);
        CREATE TABLE customers (id int PRIMARY KEY, name text, orders int DEFAULT 0, last_note text);
        CREATE SCHEMA copy;
        CREATE TABLE copy.orders (id int PRIMARY KEY, customer int, remark text, buyer text);
        INSERT INTO customers VALUES (1, 'Ann');
        INSERT INTO orders VALUES (1, 1, 'old'), (2, 1, 'it''s; --'), (3, 9, NULL)"""
    )
    return database


def login(database, bean="hikariConfigBean"):
    url = f"jdbc:postgresql://127.0.0.1:{database.server.port}/{database.name}"
    return {f"{bean}.connectionString": url, f"{bean}.username": "postgres", f"{bean}.password": "${PASS}"}


def on_postgres(folder, *stages, **more):
    result = imported(folder, export(*stages, constants={"PASS": PASSWORD}, **more), "--write-secrets")
    secret = yaml.safe_load((folder / "manifests/secrets.yaml").read_text())
    (mounted := folder / "secrets" / secret["metadata"]["name"]).mkdir(parents=True)
    (mounted / "password").write_bytes(base64.b64decode(secret["data"]["password"]))
    return result.rig()


@pytest.mark.server("postgres")
def test_a_query_is_read_by_its_offset_looked_up_written_and_acted_on(tmp_path, shop):
    reading = {
        "query": "SELECT * FROM orders WHERE id > ${OFFSET} ORDER BY id",
        "initialOffset": "1",
        "offsetColumn": "id",
    }
    looking = {
        "query": "SELECT name FROM customers WHERE id = '${record:value('/customer')}'",
        "columnMappings": [{"columnName": "name", "field": "/buyer", "defaultValue": "unknown"}],
    }
    writing = {
        "schema": "copy",
        "tableNameTemplate": "orders",
        "columnNames": [{"field": "/note", "columnName": "remark"}],
    }
    counting = "UPDATE customers SET last_note = '#${record:value('/id')} ${record:value('/note')}' "
    counting += "WHERE id = ${record:value('/customer')}"
    start = {"config.queries": ["UPDATE customers SET orders = orders + 1"], **login(shop)}
    rig = on_postgres(
        tmp_path,
        stage("in", "JdbcDSource", [], reading | login(shop)),
        stage("named", "JdbcLookupDProcessor", ["in"], looking | login(shop)),
        stage("copy", "JdbcDTarget", ["named"], writing | login(shop)),
        stage("note", "JdbcQueryDExecutor", ["in"], {"config.query": counting, **login(shop)}),
        finisher(),
        startEventStages=[stage("count", "JdbcQueryDExecutor", [], start)],
    ).run()
    shop.run("INSERT INTO orders VALUES (4, 9, 'new')")
    rig.run()
    copied = [(2, 1, "it's; --", "Ann"), (3, 9, None, "unknown"), (4, 9, "new", "unknown")]
    assert shop.rows("SELECT * FROM copy.orders ORDER BY id") == copied
    assert shop.rows("SELECT orders, last_note FROM customers") == [(2, "#2 it's; --")]


@pytest.mark.server("postgres")
def test_tables_go_to_tables_of_their_own_names(tmp_path, shop):
    shop.run(
        "DROP TABLE copy.orders; CREATE TABLE copy.orders (LIKE orders);"
        "CREATE TABLE copy.customers (LIKE customers)"
    )
    tables = {"tableJdbcConfigBean.tableConfigs": [{"schema": "public", "tablePattern": "%ers"}]}
    writing = {"schema": "copy", "tableNameTemplate": "${record:attribute('jdbc.tables')}"}
    origin = stage("in", "TableJdbcDSource", [], tables | login(shop, "hikariConfigBean.connection"))
    on_postgres(
        tmp_path, origin, stage("copy", "JdbcDTarget", ["in"], writing | login(shop)), finisher()
    ).run()
    assert shop.rows("SELECT (SELECT count(*) FROM copy.orders), (SELECT name FROM copy.customers)") == [
        (3, "Ann")
    ]


MYSQL = {"connection.connectionString": f"jdbc:mysql://db:3307/shop?user=etl&password={SECRET}&useSSL=true"}
SNOWFLAKE = {
    "account": "acme",
    "snowflakeRegion": "EU_WEST_1",
    "user": "etl",
    "password": SECRET,
    "database": "DW",
}
SNOWFLAKE |= {"schema": "RAW", "table": "${record:value('/Table')}", "cdcData": True, "rowFieldPath": "/Data"}
JAAS = {"key": "sasl.jaas.config", "value": f'Plain required username="etl" password="{SECRET}";'}
SASL = [{"key": "security.protocol", "value": "SASL_SSL"}, {"key": "sasl.mechanism", "value": "PLAIN"}, JAAS]
KEYS = {"awsAccessKeyId": "${runtime:conf('aws.id')}", "awsSecretAccessKey": SECRET, "region": "EU_NORTH_1"}
S3 = {"type": "s3", "config": {"bucket": "lake", "region": "eu-north-1"}}
AMQP = {"conf.uri": f"amqps://etl:{SECRET}@mq/shop", "conf.queue.name": "orders"}
BROKER = {"type": "amqp", "config": {"host": "mq", "virtualHost": "shop", "username": "etl", "tls": True}}
KAFKA = {
    "type": "kafka",
    "config": {"brokers": ["k:9093"], "tls": True, "saslMechanism": "PLAIN", "username": "etl"},
}
HTTP = {
    "conf.resourceUrl": "https://api/v1/a?b=c",
    "conf.headers": [{"key": "Authorization", "value": SECRET}],
}
API = {"type": "http", "config": {"apiKeyHeader": "Authorization", "url": "https://api"}}
SYSTEMS = {
    "AmazonS3DSource": (
        KEYS | {"bucket": "lake", "commonPrefix": "/a/", "prefixPattern": "*"},
        S3,
        {"path": "a/*"},
    ),
    "AmazonS3DTarget": (KEYS | {"bucketTemplate": "lake", "compress": True}, S3, {"compression": "gzip"}),
    "KinesisDSource": (
        KEYS | {"streamName": "s"},
        {"type": "kinesis", "config": {"region": "eu-north-1"}},
        {"stream": "s", "startFrom": "Latest"},
    ),
    "MultiKafkaDSource": (
        {"brokerURI": "k:9093", "topicList": ["t"], "kafkaOptions": SASL},
        KAFKA,
        {"topics": ["t"]},
    ),
    "KafkaDTarget": (
        {"metadataBrokerList": "k:9093", "topic": "t", "kafkaProducerConfigs": SASL},
        KAFKA,
        {"topic": "t"},
    ),
    "RabbitDSource": (AMQP, BROKER, {"queue": "orders"}),
    "RabbitDTarget": (AMQP, BROKER, {"queue": "orders"}),
    "HttpClientDSource": (HTTP, API, {"path": "/v1/a", "query": {"b": "c"}}),
    "HttpClientDTarget": (
        {"conf.resourceUrl": f"https://api/?token={SECRET}"},
        {"type": "http"},
        {"format": "single"},
    ),
    "HttpServerDPushSource": (
        {"httpConfigs.port": 8000, "httpConfigs.appId": SECRET},
        {"type": "listener"},
        {"port": 8000},
    ),
    "PostgresCDCDSource": (
        {
            "connectionString": "jdbc:postgresql://db/shop",
            "username": "etl",
            "password": SECRET,
            "sslMode": "VERIFY_CA",
        },
        {
            "type": "postgres",
            "config": {"host": "db", "database": "shop", "user": "etl", "sslMode": "verify-ca"},
        },
        {"method": "LogBased", "follow": True},
    ),
    "MysqlDSource": (
        MYSQL | {"config.includeTables": "shop.%"},
        {
            "type": "mysql",
            "config": {"host": "db", "port": 3307, "database": "shop", "user": "etl", "tls": True},
        },
        {"method": "LogBased", "tables": [{"name": "shop.*"}]},
    ),
}


@pytest.mark.parametrize("kind", SYSTEMS)
def test_a_system_becomes_a_connection_whose_credential_is_only_in_the_secret(tmp_path, kind):
    options, connection, config = SYSTEMS[kind]
    is_origin = kind.endswith("Source")
    system = stage("it", kind, [] if is_origin else ["in"], options)
    result = imported(
        tmp_path, export(system, files("out", "it") if is_origin else raw([])), "--write-secrets"
    )
    assert config.items() <= result.config("it").items()
    spec = result.spec(f"connection-{result.config('it')['connection']}")
    assert spec.pop("secrets")
    assert spec == connection
    secrets = yaml.safe_load(
        shutil.move(tmp_path / "manifests/secrets.yaml", tmp_path / "secrets.yaml").read_text()
    )
    assert any(SECRET.encode() in base64.b64decode(each) for each in secrets["data"].values())
    assert SECRET not in str(
        [result.report, *(each.read_text() for each in (tmp_path / "manifests").iterdir())]
    )


def test_mysqls_log_is_applied_to_snowflake(tmp_path):
    stages = stage("in", "MysqlDSource", [], MYSQL), stage("dw", "SnowflakeDTarget", ["in"], SNOWFLAKE)
    result = imported(tmp_path, export(*stages))
    assert result.config("dw") == {"connection": "snowflake-acme", "schema": "RAW", "mode": "Upsert"}
    assert result.spec("connection-snowflake-acme")["config"]["account"] == "acme.eu-west-1"


def test_changes_are_not_parted_by_operation_since_deletes_would_take_every_lane(tmp_path):
    lanes = [{"outputLane": "a", "predicate": "${record:value('/Type') == 'DELETE'}"}]
    lanes.append({"outputLane": "b", "predicate": "default"})
    split = stage("split", "SelectorDProcessor", ["in"], {"lanePredicates": lanes}, ["a", "b"])
    result = imported(
        tmp_path, export(stage("in", "MysqlDSource", [], MYSQL), split, files("out", "a", "b")), code=3
    )
    assert "cannot part changes by operation" in result.said("gaps")[0]


def test_a_gap_keeps_no_credential_of_its_own_or_of_a_parameter(tmp_path):
    oracle = {"connectionString": "jdbc:oracle:thin:@db:1521", "password": "${P}", "query": f"-- {SECRET}"}
    stages = stage("in", "JdbcDSource", [], oracle), files("out", "in")
    result = imported(tmp_path, export(*stages, constants={"P": SECRET}), code=3)
    assert result.said("gaps") == ["orders/in: there is no stage for oracle databases"]
    assert SECRET not in str(result.spec())


def test_the_first_s3_origin_keeps_its_keys(tmp_path):
    options = {"bucket": "lake", "filePattern": "*", "accessKeyId": "id", "secretAccessKey": SECRET}
    origin = stage("in", "AmazonS3DSource", [], {f"s3Config.{name}": it for name, it in options.items()})
    result = imported(tmp_path, export(origin, files("out", "in")))
    assert set(result.spec("connection-lake")["secrets"]) == {"accessKeyId", "secretAccessKey"}


def test_a_credential_in_a_query_or_a_description_is_not_written(tmp_path):
    options = {
        "connectionString": "jdbc:postgresql://db/shop",
        "username": "etl",
        "query": f"COPY t FROM 's3://lake' CREDENTIALS 'aws_secret_access_key={SECRET}'",
    }
    load = stage("load", "JdbcQueryDExecutor", ["in"], options, uiInfo={"description": f"password={SECRET}"})
    result = imported(tmp_path, export(raw([]), load, description=f"Token: {SECRET}"), code=3)
    assert result.said("gaps") == ["orders/load: it holds a credential, and only a Connection takes one"]
    assert SECRET not in str(result.spec())


@pytest.mark.parametrize(
    ("kind", "options", "config"),
    [
        ("UDPDSource", {"dataFormat": "SYSLOG"}, {"protocol": "UDP", "format": "syslog"}),
        (
            "UDPDSource",
            {"dataFormat": "RAW_DATA", "rawDataOutputField": "/data", "rawDataSeparatorBytes": "\\u000A"},
            {"protocol": "UDP", "format": "text"},
        ),
        ("TCPServerDSource", {"tcpMode": "DELIMITED_RECORDS", "dataFormat": "TEXT"}, {"format": "text"}),
    ],
)
def test_sockets_listen(tmp_path, kind, options, config):
    origin = stage("in", kind, [], {"ports": ["9995"], **options})
    assert imported(tmp_path, export(origin, files("out", "in"))).config("in") == {
        "port": 9995,
        "anonymous": True,
        **config,
    }


def test_a_token_in_a_header_of_any_name_goes_to_the_secret(tmp_path):
    headers = [{"key": "X-Caller", "value": f"Bearer {SECRET}"}]
    options = {"resourceUrl": "https://example.com/in", "headers": headers}
    result = imported(tmp_path, export(raw([]), stage("out", "HttpClientDTarget", ["in"], options)))
    (name,) = result.report["sources"][0]["connections"]
    assert list(result.spec(f"connection-{name}")["secrets"]) == ["apiKey"]
    assert SECRET not in str(result.spec(f"connection-{name}"))
