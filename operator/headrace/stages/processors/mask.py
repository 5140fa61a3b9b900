"""The `mask` stage."""

from typing import Self

from pydantic import Field, model_validator

from headrace.api.model import ObjectName
from headrace.plugin.config import Expression, FieldName, Options, ProcessorConfig
from headrace.sql import relational


class MaskedField(Options):
    name: FieldName = Field(description="The field, in any case.")
    table: str | None = Field(
        default=None,
        description="Only in this table, such as public.customers, or in those that match * and ?.",
    )
    method: relational.MaskMethod = Field(
        description="Hash: SHA-256 in hex, which a list of guesses reverses. "
        "Hmac: the same with a secret key, which prevents that. HashSkipFirst: the first "
        "characters, then the hash of the rest. SkipEnds: stars between the first and last characters. "
        "Hidden: the word hidden. SetNull: NULL. Number: 0. Date: 1 January of the same year. "
        "Custom: the text that expr gives."
    )
    expr: Expression | None = Field(default=None, description="Custom: SQL on the record as masked so far.")
    keep: int | None = Field(
        default=None, ge=1, le=64, description="How many characters HashSkipFirst and SkipEnds leave."
    )
    paths: list[FieldName] = Field(
        default=[],
        description="Mask only these parts of a JSON value, such as a/b/0, in any case. "
        "* stands for every item of a list.",
    )
    when: Expression | None = Field(
        default=None,
        description="A SQL condition on the unmasked record. Only false leaves the value as it is.",
    )
    optional: bool = Field(
        default=False,
        description="Go on with input that lacks the field or a path. Of tables, some must have the field.",
    )

    @model_validator(mode="after")
    def _fits_method(self) -> Self:
        self.operation(None)
        return self

    def operation(self, connection: str | None) -> relational.Mask:
        return relational.Mask(
            self.name,
            self.method,
            expr=self.expr,
            keep=self.keep,
            paths=self.paths,
            when=self.when,
            table=self.table,
            optional=self.optional,
            connection=connection if self.method == "Hmac" else None,
        )


class Mask(ProcessorConfig):
    """Hides the values of fields. Error records of this and earlier stages leave those fields out."""

    fields: list[MaskedField] = Field(min_length=1, description="The fields and how to mask them.")
    connection: ObjectName | None = Field(
        default=None, description="For Hmac: a generic Connection with the secret option key."
    )

    @model_validator(mode="after")
    def _key_fits_methods(self) -> Self:
        if any(field.method == "Hmac" for field in self.fields) != bool(self.connection):
            raise ValueError("connection holds the key of the method Hmac, and that needs it")
        return self

    def relational_plan(self) -> relational.Plan:
        return [field.operation(self.connection) for field in self.fields]
