"""Opens the processor that carries out a stage's relational plan."""

from headrace.plugin.config import ProcessorConfig
from headrace.plugin.context import Context
from headrace.plugin.processor import Processor
from headrace.sql import relational


def open_processor(config: ProcessorConfig, context: Context) -> Processor:
    """Each is imported only by a pipeline that has it, which keeps an engine's start short."""
    match config.relational_plan():
        case [relational.ParseXml() as parse]:
            from headrace.stages.processors.execution.xml import XmlParser

            return XmlParser(parse)
        case [relational.Unnest() as unnest]:
            from headrace.stages.processors.execution.unnest import Exploder

            return Exploder(unnest)
        case [relational.Distinct() as distinct]:
            from headrace.stages.processors.execution.distinct import Deduplicator

            return Deduplicator(distinct, context.scratch, context.pieces)
        case [relational.Join() as join]:
            from headrace.stages.processors.execution.join import joiner

            return joiner(join, context)
        case [relational.Aggregate() as aggregate]:
            from headrace.stages.processors.execution.aggregate import WholeRunAggregate

            query = aggregate.windowed()
            return _open_query(query, context) if query else WholeRunAggregate(aggregate, context)
        case [relational.Query() as query]:
            return _open_query(query, context)
    return config.open(context)


def _open_query(query: relational.Query, context: Context) -> Processor:
    from headrace.stages.processors.execution.queries import processor_for

    return processor_for(query.text, context)
