"""The Connection resource."""

from typing import Annotated, Literal

from pydantic import Field

from headrace.api.model import Json, Model, ObjectName
from headrace.api.resource import AGE_COLUMN, MESSAGE_COLUMN, READY_COLUMN, PrinterColumn, Resource, Status


class SecretKeyRef(Model):
    """One key of a Secret in this namespace."""

    name: ObjectName = Field(description="The Secret.")
    key: Annotated[str, Field(pattern=r"^\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*$", max_length=253)] = Field(
        description="The key within it."
    )

    @property
    def path(self) -> str:
        return f"{self.name}/{self.key}"


class ConnectionSpec(Model):
    """Where the system is."""

    type: str = Field(description="The kind of system, such as volume or s3.")
    config: dict[str, Json] = Field(
        default={}, description="The options of that type. No secret belongs here."
    )
    secrets: dict[str, SecretKeyRef] = Field(
        default={}, description="For each secret option, the Secret key that holds it."
    )
    aliases: list[str] = Field(default=[], description="Other addresses of the same system, for discovery.")


class Connection(Resource):
    """Where a system is, and which Secret keys open it."""

    plural = "connections"
    short_name = "hconn"
    columns = (PrinterColumn("Type", ".spec.type"), READY_COLUMN, MESSAGE_COLUMN, AGE_COLUMN)

    kind: Literal["Connection"] = "Connection"
    spec: ConnectionSpec
    status: Status = Status()
