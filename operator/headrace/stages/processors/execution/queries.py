"""Opens the processor that a query's plan calls for."""

from headrace.plugin.context import Context
from headrace.plugin.processor import Processor, StepsProcessor
from headrace.sql.queries import plans
from headrace.sql.queries.query import Query
from headrace.stages.processors.execution.grouped import WindowAggregator
from headrace.stages.processors.execution.joined import IntervalJoin
from headrace.stages.processors.execution.sliding import SlidingWindows
from headrace.stages.processors.execution.stateless import PerBatchQuery, plain_steps
from headrace.stages.processors.execution.whole import WholeRunQuery


def processor_for(query: str, context: Context) -> Processor:
    match plan := plans.plan_of(query):
        case plans.Plain():
            return StepsProcessor(lambda fields: plain_steps(plan.tree, fields))
        case plans.PerBatch():
            return PerBatchQuery(Query(plan.tree), context)
        case plans.Grouped():
            return WindowAggregator(plan, context)
        case plans.Sliding():
            return SlidingWindows(plan, context)
        case plans.Joined():
            return IntervalJoin(Query(plan.tree), context)
        case _:
            return WholeRunQuery(Query(plan.tree), context)
