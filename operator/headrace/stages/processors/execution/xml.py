"""Parses XML in a field. DuckDB has no XML, so each text becomes JSON first."""

import json
from functools import reduce
from xml.etree.ElementTree import ParseError

import pyarrow as pa
import pyarrow.compute as pc
from defusedxml import DefusedXmlException, ElementTree

from headrace import sql
from headrace.api.plan import MAIN
from headrace.plugin.batch import Batch, Rejected, with_fields
from headrace.plugin.processor import BatchProcessor, Output
from headrace.sql.casts import strict_cast
from headrace.sql.expressions import canonical_type
from headrace.sql.fields import find_field
from headrace.sql.parsing import column_in_json, misfit
from headrace.sql.relational import ParsedColumn, ParseXml, drops_text
from headrace.sql.steps import Failure
from headrace.stages.formats.kinds import Kind
from headrace.stages.formats.xml.values import element_value, in_shape, shape_of, shape_with


class XmlParser(BatchProcessor):
    def __init__(self, parse: ParseXml) -> None:
        self._parse = parse
        self._connection = sql.connect()
        self._shape = reduce(shape_with, map(_shape_for, parse.columns), None)

    def process(self, batch: Batch) -> Output:
        parse = self._parse
        source = find_field(parse.field, batch.column_names)
        texts = batch[source].cast(pa.string()) if source else pa.nulls(batch.num_rows, pa.string())
        documents = pa.array((_as_json(each, self._shape) for each in texts.to_pylist()), pa.string()).cast(
            pa.json_()
        )
        malformed = Failure("ParseFailed", f"'{parse.field}' is not XML")
        failures = [(malformed, pc.and_(texts.is_valid(), documents.is_null()))]
        values = {} if parse.columns else {parse.field: documents}
        for column in parse.columns:
            part, type_ = column_in_json("document", column)
            cast = strict_cast("part", type_, canonical_type(column.type))
            parts = f"(SELECT {part} AS part FROM batch)"
            query = f"SELECT {cast} AS value, part IS NOT NULL AND value IS NULL FROM {parts}"
            values[column.name], lost = sql.query(
                self._connection, query, pa.table({"document": documents})
            ).columns
            failures.append((misfit(column), lost))
        good, rejected = pa.repeat(True, batch.num_rows), []
        for failure, failed in failures:
            if (records := batch.filter(pc.and_(good, failed))).num_rows:
                rejected.append(Rejected(records, failure.code, failure.message))
            good = pc.and_not(good, failed)
        kept = batch.drop_columns([source]) if source and drops_text(parse) else batch
        return Output({MAIN: with_fields(kept, values).filter(good)}, rejected)


def _shape_for(column: ParsedColumn) -> Kind:
    """A position in its path, or its type, says that an element may repeat."""
    shape = shape_of(column.type)
    for step in reversed((column.path or column.name).strip("/").split("/")):
        shape = [shape] if step.isdigit() else {step: shape}
    return shape


def _as_json(text: str | None, shape: Kind) -> str | None:
    try:
        return (
            None
            if text is None
            else json.dumps(in_shape(element_value(ElementTree.fromstring(text)), shape), ensure_ascii=False)
        )
    except (ParseError, DefusedXmlException, RecursionError):
        return None
