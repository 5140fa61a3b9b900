"""The translation of each plugin. One name may be a source, a sink and an action."""

from collections.abc import Callable

from headrace.importers.cdap import databases, grouping, services, storage, transforms
from headrace.importers.cdap.chain import Chain
from headrace.importers.cdap.export import Node
from headrace.importers.cdap.wrangler import wrangler
from headrace.translate import GapError

Translator = Callable[[Chain], None]

SCRIPTS = (
    *("JavaScript", "Script", "ScriptFilter", "Validator", "PythonEvaluator"),
    *("ScalaSparkCompute", "ScalaSparkSink", "ScalaSparkProgram", "PySparkProgram"),
)
_DATABASES = ("Database", *databases.DRIVERS)
_DATASETS = ("TPFSAvro", "TPFSParquet", "SnapshotAvro", "SnapshotParquet")


def _discard(chain: Chain) -> None:
    chain.add("discard")


_PLUGINS: dict[str, dict[str, Translator]] = {
    "source": {
        **dict.fromkeys(("File", "GCSFile", "S3"), storage.read),
        **dict.fromkeys((*_DATABASES, "Snowflake"), databases.read),
        "Kafka": services.read_kafka,
    },
    "sink": {
        **dict.fromkeys(("File", "GCS", "GCSAvro", "GCSParquet", "S3", "S3Avro", "S3Parquet"), storage.write),
        **dict.fromkeys(_DATASETS, storage.write_dataset),
        **dict.fromkeys((*_DATABASES, "Snowflake"), databases.write),
        **dict.fromkeys(("Kafka", "KafkaProducer"), services.write_kafka),
        "HTTP": services.write_http,
        "Trash": _discard,
    },
    "action": {
        **dict.fromkeys((*_DATABASES, "DatabaseQuery"), databases.execute),
        "HTTPCallback": services.call_back,
    },
    "collector": {"ErrorCollector": transforms.collect_errors},
    "processor": {
        "AddField": transforms.add_field,
        "CloneRecord": transforms.clone,
        "CSVParser": transforms.parse_csv,
        "DataCacher": transforms.leave_out,
        "Deduplicate": grouping.deduplicate,
        "Distinct": grouping.distinct,
        "GroupByAggregate": grouping.group_by,
        "Hasher": transforms.hasher,
        "Joiner": grouping.join,
        "JSONFormatter": transforms.format_json,
        "JSONParser": transforms.parse_json,
        "MultiFieldAdder": transforms.add_fields,
        "NullFieldSplitter": transforms.split_on_null,
        "Projection": transforms.projection,
        "RecordSplitter": transforms.split_records,
        "Repartitioner": transforms.leave_out,
        "RoutingSwitch": transforms.switch,
        "Wrangler": wrangler,
    },
}


def translator(node: Node) -> Translator:
    if node.plugin in SCRIPTS:
        raise GapError(f"the code of {node.plugin} is not translated; rewrite it as a python stage")
    if node.type == "alertpublisher":
        raise GapError("alerts have no lane here; emit.alert in a python stage makes an Event of the Job")
    if found := _PLUGINS.get(node.role, {}).get(node.plugin):
        return found
    raise GapError(f"the {node.type} {node.plugin} has no counterpart")
