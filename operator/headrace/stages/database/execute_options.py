"""The options of a stage that runs statements."""

from typing import Literal

from pydantic import Field

from headrace.api.job import Guarantee
from headrace.plugin.config import DestinationConfig
from headrace.plugin.contract import Write
from headrace.stages.database.options import DatabaseStage, NativeSql
from headrace.stages.database.statements import fields_bound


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
