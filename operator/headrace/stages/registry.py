"""Stage and Connection types by name. Each is imported when it is first asked for.

The tables hold the built-in ones. An installed plugin can add a name, but cannot take one of these.
"""

from functools import cache
from importlib import import_module
from typing import Any

from headrace.api.installed import CONNECTIONS, STAGES, BrokenPluginError, load, offered
from headrace.api.plan import PlannedStage
from headrace.api.schema import strict_schema
from headrace.plugin.config import (
    ConnectionConfig,
    DestinationConfig,
    Options,
    OriginConfig,
    ProcessorConfig,
    StageConfig,
)

STAGE_TYPES = {
    "inline": "headrace.stages.connectors.inline.config:Inline",
    "generate": "headrace.stages.connectors.generate.config:Generate",
    "files.read": "headrace.stages.connectors.files.config:FilesRead",
    "kafka.read": "headrace.stages.connectors.kafka.config:KafkaRead",
    "kinesis.read": "headrace.stages.connectors.kinesis.config:KinesisRead",
    "amqp.read": "headrace.stages.connectors.amqp.config:AmqpRead",
    "http.poll": "headrace.stages.connectors.http.poll.config:HttpPoll",
    "http.listen": "headrace.stages.connectors.http.listen.config:HttpListen",
    "socket.read": "headrace.stages.connectors.socket.config:SocketRead",
    "singer.read": "headrace.stages.connectors.singer.config:SingerRead",
    "errors.read": "headrace.stages.connectors.replay.config:ErrorsRead",
    "lifecycle": "headrace.stages.connectors.lifecycle:Lifecycle",
    "postgres.read": "headrace.stages.connectors.postgres.config:PostgresRead",
    "mysql.read": "headrace.stages.connectors.mysql.config:MySqlRead",
    "snowflake.read": "headrace.stages.connectors.snowflake.config:SnowflakeRead",
    "filter": "headrace.stages.processors.records:Filter",
    "route": "headrace.stages.processors.records:Route",
    "compute": "headrace.stages.processors.fields:Compute",
    "select": "headrace.stages.processors.fields:Select",
    "convert": "headrace.stages.processors.fields:Convert",
    "mask": "headrace.stages.processors.mask:Mask",
    "parse": "headrace.stages.processors.fields:Parse",
    "flatten": "headrace.stages.processors.fields:Flatten",
    "explode": "headrace.stages.processors.fields:Explode",
    "dedupe": "headrace.stages.processors.records:Dedupe",
    "aggregate": "headrace.stages.processors.queries:Aggregate",
    "python": "headrace.stages.python.config:Python",
    "sql": "headrace.stages.processors.queries:Sql",
    "join": "headrace.stages.processors.queries:Join",
    "lookup": "headrace.stages.processors.lookup.config:Lookup",
    "http.fetch": "headrace.stages.connectors.http.fetch.config:HttpFetch",
    "files.write": "headrace.stages.connectors.files.config:FilesWrite",
    "kafka.write": "headrace.stages.connectors.kafka.config:KafkaWrite",
    "amqp.write": "headrace.stages.connectors.amqp.config:AmqpWrite",
    "http.write": "headrace.stages.connectors.http.write.config:HttpWrite",
    "singer.write": "headrace.stages.connectors.singer.config:SingerWrite",
    "postgres.write": "headrace.stages.connectors.postgres.config:PostgresWrite",
    "postgres.execute": "headrace.stages.connectors.postgres.config:PostgresExecute",
    "mysql.write": "headrace.stages.connectors.mysql.config:MySqlWrite",
    "mysql.execute": "headrace.stages.connectors.mysql.config:MySqlExecute",
    "snowflake.write": "headrace.stages.connectors.snowflake.config:SnowflakeWrite",
    "log": "headrace.stages.connectors.log:Log",
    "discard": "headrace.stages.connectors.discard:Discard",
    "finish": "headrace.stages.connectors.executors:Finish",
    "alert": "headrace.stages.connectors.executors:Alert",
}
CONNECTION_TYPES = {
    "volume": "headrace.stages.storage.volume:Volume",
    "s3": "headrace.stages.storage.s3.config:S3",
    "kafka": "headrace.stages.connectors.kafka.config:Kafka",
    "postgres": "headrace.stages.connectors.postgres.config:Postgres",
    "mysql": "headrace.stages.connectors.mysql.config:MySql",
    "snowflake": "headrace.stages.connectors.snowflake.config:Snowflake",
    "http": "headrace.stages.connectors.http.config:Http",
    "kinesis": "headrace.stages.connectors.kinesis.config:Kinesis",
    "amqp": "headrace.stages.connectors.amqp.config:Amqp",
    "listener": "headrace.stages.connectors.listening.config:Listener",
    "generic": "headrace.stages.connectors.generic:Generic",
}


def stage_type(name: str) -> type[StageConfig]:
    """Raises KeyError for an unknown name, and BrokenPluginError."""
    roles = (OriginConfig, ProcessorConfig, DestinationConfig)
    found: type[StageConfig] = (
        _load(STAGE_TYPES[name]) if name in STAGE_TYPES else _plugin(STAGES, name, roles)
    )
    return found


def config_of(stage: PlannedStage) -> StageConfig:
    return stage_type(stage.type).model_validate(stage.config)


def connection_type(name: str) -> type[ConnectionConfig]:
    found: type[ConnectionConfig] = (
        _load(CONNECTION_TYPES[name])
        if name in CONNECTION_TYPES
        else _plugin(CONNECTIONS, name, (ConnectionConfig,))
    )
    return found


def stage_type_names() -> list[str]:
    return list(dict.fromkeys([*STAGE_TYPES, *offered(STAGES)]))


def connection_type_names() -> list[str]:
    return list(dict.fromkeys([*CONNECTION_TYPES, *offered(CONNECTIONS)]))


def _load(reference: str) -> Any:
    module, _, attribute = reference.partition(":")
    return getattr(import_module(module), attribute)


@cache
def _plugin(group: str, name: str, bases: tuple[type[Options], ...]) -> Any:
    found = load(group, name)
    if not (isinstance(found, type) and issubclass(found, bases)):
        raise BrokenPluginError(
            group, name, f"is no subclass of {' or '.join(each.__name__ for each in bases)}"
        )
    if missing := sorted(found.__abstractmethods__):
        raise BrokenPluginError(group, name, f"does not define {', '.join(missing)}")
    if issubclass(found, ProcessorConfig) and not any(
        getattr(found, each) is not getattr(ProcessorConfig, each) for each in ("relational_plan", "open")
    ):
        raise BrokenPluginError(group, name, "defines neither relational_plan nor open")
    try:
        strict_schema(found)
    except Exception as error:
        raise BrokenPluginError(group, name, f"has options that no JSON Schema describes: {error}") from None
    return found
