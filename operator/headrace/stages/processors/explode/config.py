"""The options of `explode`."""

from pydantic import Field

from headrace.plugin.config import ColumnFlow, FieldName, ProcessorConfig
from headrace.plugin.context import Context
from headrace.plugin.processor import Processor


class Explode(ProcessorConfig):
    """Makes one record for each item of a list, with the other fields repeated."""

    field: FieldName = Field(description="A list, or a JSON array. The item takes its place.")
    index: FieldName | None = Field(default=None, description="A field for the item's position, from 0.")
    keep_empty: bool = Field(
        default=True, description="Keep a record whose list is empty or NULL, with NULL for the item."
    )

    def column_flow(self) -> ColumnFlow:
        source = frozenset({self.field})
        return ColumnFlow(assigned=dict.fromkeys(filter(None, [self.field, self.index]), source), used=source)

    def open(self, context: Context) -> Processor:
        from headrace.stages.processors.explode.processor import Exploder

        return Exploder(self)
