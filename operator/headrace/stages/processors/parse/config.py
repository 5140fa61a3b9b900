"""The options of `parse`."""

from __future__ import annotations

from typing import Literal, Self

from pydantic import Field, model_validator

from headrace.plugin.config import FieldName, Options, ProcessorConfig, SqlType
from headrace.sql import relational
from headrace.sql.fields import require_distinct


class ParsedColumn(Options):
    name: FieldName = Field(description="The field to set.")
    type: SqlType = Field(default="VARCHAR", description="Its DuckDB type. A value must fit exactly.")
    path: FieldName | None = Field(default=None, description="json, xml: such as a/b/0. By default the name.")


class Parse(ProcessorConfig):
    """Reads JSON, CSV, XML or a pattern in a text field. Text that does not parse makes an error record."""

    field: FieldName = Field(description="The field that holds the text. NULL gives NULLs.")
    format: Literal["json", "csv", "regex", "xml"] = Field(description="What the text is.")
    columns: list[ParsedColumn] = Field(
        default=[],
        description="The fields to take from it. Without any, json and xml turn the field into JSON.",
    )
    delimiter: str = Field(default=",", min_length=1, max_length=1, description="csv: what separates values.")
    pattern: str | None = Field(default=None, description="regex: RE2 syntax, with a group for each column.")
    keep: bool = Field(
        default=False, description="Keep the text beside the columns. No mask on those covers it."
    )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        require_distinct(column.name for column in self.columns)
        if (self.pattern is not None) != (self.format == "regex"):
            raise ValueError("pattern goes with the format regex, and that needs it")
        if self.format in ("csv", "regex") and (not self.columns or any(each.path for each in self.columns)):
            raise ValueError(f"the format {self.format} needs columns, in order and without paths")
        if self.pattern is not None:
            from headrace.sql.parsing import check_pattern

            check_pattern(self.pattern, len(self.columns))
        return self

    def relational_plan(self) -> relational.Plan:
        columns = [relational.ParsedColumn(each.name, each.type, each.path) for each in self.columns]
        if self.format == "xml":
            return [relational.ParseXml(self.field, columns, self.keep)]
        return [
            relational.Parse(
                self.field,
                self.format,
                columns,
                delimiter=self.delimiter,
                pattern=self.pattern,
                keep=self.keep,
            )
        ]
