"""The options that all relational Connections and their stages have in common, and those of `*.execute`."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from headrace.api.job import Guarantee
from headrace.api.model import ObjectName
from headrace.plugin.config import ConnectionConfig, Connections, Dataset, DestinationConfig, StageConfig
from headrace.plugin.contract import Write
from headrace.stages.database.native_sql import fields_bound

Name = Annotated[str, Field(pattern=r"^[^\x00]+$")]
# In the database's own dialect. Parameters in it are bound: see `native_sql.bound`.
NativeSql = Annotated[str, Field(min_length=1, json_schema_extra={"format": "sql-native"})]


class DatabaseConnection(ConnectionConfig):
    @abstractmethod
    def dataset(self, table: str) -> str:
        """The OpenLineage name of a table, given with or without its schema, or of a pattern."""

    @abstractmethod
    def qualified(self, table: str) -> str:
        """The name with its schema, as `_hr_table` has it."""


class DatabaseStage(StageConfig):
    connection_type: ClassVar[str]

    connection: ObjectName = Field(description="The database's Connection.")

    def connections(self) -> Mapping[str, tuple[str, ...]]:
        return {self.connection: (self.connection_type,)}

    def database(self, connections: Connections) -> DatabaseConnection:
        database = connections[self.connection]
        assert isinstance(database, DatabaseConnection)
        return database

    def dataset(self, connections: Connections, name: str, table: str | None) -> Dataset:
        return Dataset(self.database(connections).dataset(name), self.connection, table=table)


class DatabaseExecute(DatabaseStage, DestinationConfig):
    sql: NativeSql = Field(description="Statements that run in one transaction. :name is a record's field.")
    when: Literal["EachRecord", "AfterRun"] = Field(
        default="EachRecord", description="For each record, or once when all of the run is committed."
    )

    def model_post_init(self, _context: object) -> None:
        if self.when == "AfterRun" and (fields := fields_bound(self.sql, self.connection_type)):
            raise ValueError(f"with when: AfterRun there is no record to take :{fields[0]} from")

    def table_write(self, table: str | None) -> Write:
        return Write({}, uses=fields_bound(self.sql, self.connection_type))

    def guarantee(self) -> Guarantee:
        return "AtLeastOnce"

    def refuses_changelog(self) -> str | None:
        return None

    def acts_after_run(self) -> bool:
        return self.when == "AfterRun"

    def single_writer(self) -> str | None:
        return "an instance does not know when the others have ended" if self.acts_after_run() else None
