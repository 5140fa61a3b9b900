"""Which function translates which stage, by the last part of the stage's class."""

import re
from collections.abc import Callable

from headrace.importers.streamsets import (
    databases,
    destinations,
    fields,
    masks,
    origins,
    queries,
    reshaping,
    routing,
    transformer,
    xml_documents,
)
from headrace.importers.streamsets.chain import Chain
from headrace.translate import GapError

TRANSLATORS: dict[str, Callable[[Chain], None]] = {
    "SpoolDirDSource": origins.directory,
    "FileTailDSource": origins.file_tail,
    "AmazonS3DSource": origins.s3,
    "RawDataDSource": origins.raw_data,
    "KafkaDSource": origins.kafka,
    "MultiKafkaDSource": origins.kafka,
    "KinesisDSource": origins.kinesis,
    "RabbitDSource": origins.rabbit,
    "HttpClientDSource": origins.http_client,
    "HttpServerDPushSource": origins.http_server,
    "TCPServerDSource": origins.tcp,
    "UDPDSource": origins.udp,
    "MultithreadedUDPDSource": origins.udp,
    "JdbcDSource": databases.query,
    "TableJdbcDSource": databases.multitable,
    "PostgresCDCDSource": databases.postgres_log,
    "MysqlDSource": databases.mysql_log,
    "ExpressionDProcessor": fields.evaluator,
    "FieldFilterDProcessor": fields.remover,
    "FieldOrderDProcessor": fields.order,
    "FieldRenamerDProcessor": fields.renamer,
    "FieldMapperDProcessor": fields.mapper,
    "FieldReplacerDProcessor": fields.replacer,
    "FieldValueReplacerDProcessor": fields.value_replacer,
    "FieldTypeConverterDProcessor": fields.converter,
    "FieldMaskDProcessor": masks.masker,
    "FieldHasherDProcessor": masks.hasher,
    "ListPivotDProcessor": reshaping.pivoter,
    "SplitterDProcessor": reshaping.splitter,
    "FieldFlattenerDProcessor": reshaping.flattener,
    "FieldMergerDProcessor": reshaping.merger,
    "FieldZipDProcessor": reshaping.zipper,
    "JsonParserDProcessor": reshaping.json_parser,
    "XmlParserDProcessor": xml_documents.parser,
    "DataParserDProcessor": reshaping.data_parser,
    "LogParserDProcessor": reshaping.log_parser,
    "JsonGeneratorDProcessor": reshaping.json_generator,
    "Base64EncodingDProcessor": reshaping.base64_encoder,
    "Base64DecodingDProcessor": reshaping.base64_decoder,
    "SelectorDProcessor": routing.selector,
    "DeDupDProcessor": routing.deduplicator,
    "AggregationDProcessor": routing.aggregator,
    "LocalLookupDProcessor": routing.static_lookup,
    "JdbcLookupDProcessor": queries.lookup,
    "SchemaGeneratorDProcessor": routing.schema_generator,
    "AvroToParquet": routing.avro_to_parquet,
    "IdentityProcessor": routing.needless,
    "DelayProcessor": routing.needless,
    "LocalFileSystemDTarget": destinations.local_files,
    "AmazonS3DTarget": destinations.s3,
    "KafkaDTarget": destinations.kafka,
    "RabbitDTarget": destinations.rabbit,
    "HttpClientDTarget": destinations.http_client,
    "JdbcDTarget": databases.producer,
    "SnowflakeDTarget": databases.snowflake,
    "NullDTarget": routing.trash,
    "ToErrorDTarget": routing.to_error,
    "ToErrorNullDTarget": routing.trash,
    "ToErrorLocalFSDTarget": destinations.error_files,
    "ToErrorKafkaDTarget": destinations.kafka,
    "PipelineFinisherDExecutor": routing.finisher,
    "JdbcQueryDExecutor": queries.executor,
    "RawDataDOrigin": transformer.raw_data,
    "AggregateDTransform": transformer.aggregate,
    "SCDDProcessor": transformer.dimension,
    "SortDTransform": transformer.sort,
    "SQLEvaluatorDTransform": transformer.evaluator,
    "RepartitionDTransform": routing.needless,
    "FileWriterDDestination": transformer.file_writer,
}
SCRIPTS = {
    "JythonDProcessor": "Jython",
    "GroovyDProcessor": "Groovy",
    "JavaScriptDProcessor": "JavaScript",
    "ScalaDTransform": "Scala",
    "PySparkDTransform": "PySpark",
}
# What comes nearest, for stages whose records would have another shape here.
_NEAREST = {
    "XMLFlatteningDProcessor": "parse reads XML",
    "HttpDProcessor": "a python stage can call a service",
    "EmailDExecutor": "alert raises an Event, and http.write calls a webhook",
    "RandomDataGeneratorSource": "generate makes records",
}


def translator(kind: str) -> Callable[[Chain], None]:
    if kind in SCRIPTS:
        raise GapError(f"a {SCRIPTS[kind]} script is not translated; rewrite it as a python stage")
    if kind.startswith("Fragment"):
        raise GapError("the export does not hold this fragment")
    if kind not in TRANSLATORS:
        name = re.sub(
            r"D?(?:Push)?(Source|Origin|Processor|Transform|Target|Destination|Executor)$", r" \1", kind
        )
        raise GapError(f"the {name} is not translated" + (f"; {_NEAREST[kind]}" if kind in _NEAREST else ""))
    return TRANSLATORS[kind]
