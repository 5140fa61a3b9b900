"""States what the other tools do without being asked, and Headrace does only when a manifest says so."""

from headrace.api.model import Json
from headrace.api.plan import ERRORS, EVENTS
from headrace.importers.draft import HEADER_PREFIX, Connection, Migration, Note, Pipeline, Stage
from headrace.plugin.tls import is_exposed, plain_http_problem

# They may deliver a table, or all that they have, more than once.
_RELOADING = ("postgres.read", "mysql.read", "snowflake.read", "singer.read", "http.poll")
_UNVERIFIED: dict[str, Json] = {"sslMode": "prefer", "tls": False, "allowPlainHttp": True}


def state_consents(migration: Migration) -> None:
    for connection in migration.connections.values():
        if (option := _transport_option(connection)) and connection.config.get(option) is None:
            connection.config[option] = _UNVERIFIED[option]
    for pipeline in (each for source in migration.sources for each in source.pipelines):
        _state_modes(pipeline)
        if _collects_whole_errors(pipeline):
            pipeline.spec["errorRecords"] = "Full"


def plain_text_note(connection: Connection) -> Note | None:
    option = _transport_option(connection)
    if option is None or connection.config.get(option) != _UNVERIFIED[option]:
        return None
    message = f"like the original, it sends credentials without verified TLS; to demand that, remove {option}"
    return Note(f"Connection/{connection.name}", message)


def _transport_option(connection: Connection) -> str | None:
    """The option that decides how its credentials cross a network, if they do."""
    config, secrets = connection.config, connection.secrets
    if connection.type in ("postgres", "mysql", "amqp", "kafka"):
        hosts = [each.rpartition(":")[0] or each for each in config.get("brokers", ())] or [
            config.get("host")
        ]
        option = "sslMode" if connection.type == "postgres" else "tls"
        is_by_certificate = "clientCertificate" in secrets
        return option if is_exposed(map(str, hosts), secrets) and not is_by_certificate else None
    url = secrets["url"].value if "url" in secrets else config.get("url") or config.get("endpoint")
    has_credential = connection.type in ("s3", "kinesis") or (connection.type == "http" and secrets)
    return "allowPlainHttp" if has_credential and plain_http_problem("url", url, is_allowed=False) else None


def _state_modes(pipeline: Pipeline) -> None:
    origins = [each for each in pipeline.stages if each.type.endswith(".read") or each.type == "http.poll"]
    if any(each.type in _RELOADING or each.config.get("read") == "All" for each in pipeline.stages):
        for stage in filter(_writes_data_files, pipeline.stages):
            stage.config["mode"] = stage.config.get("mode") or "Append"
    if any(map(_covers_one_run, pipeline.stages)):
        for origin in (each for each in origins if not each.config.get("follow")):
            origin.config["read"] = origin.config.get("read") or "New"


def _collects_whole_errors(pipeline: Pipeline) -> bool:
    """Whether a `keep` would empty its error records, and no field is hidden by name."""
    stages = pipeline.stages
    selects = [each.config for each in stages if each.type == "select"]
    dropped = (name for each in selects for name in each.get("drop") or ())
    return (
        any(ERRORS in lane.split(".") for each in stages for lane in each.inputs)
        and any(each.get("keep") for each in selects)
        and all(name.startswith(HEADER_PREFIX) for name in dropped)
        and not any(each.type == "mask" for each in stages)
    )


def _writes_data_files(stage: Stage) -> bool:
    return stage.type == "files.write" and any(
        lane.partition(".")[2] not in (ERRORS, EVENTS) for lane in stage.inputs
    )


def _covers_one_run(stage: Stage) -> bool:
    is_whole = stage.type in ("aggregate", "join") and not {"window", "within"} & stage.config.keys()
    return is_whole or stage.config.get("mode") == "Replace"
