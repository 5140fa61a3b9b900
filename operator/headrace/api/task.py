"""What a Job runs in place of a pipeline: a program of the user's own."""

from typing import Annotated

from pydantic import Field

from headrace.api.model import Model, ObjectName, Rule

_Name = Annotated[str, Field(min_length=1, max_length=253)]
_MAX_DATASETS = 1000
_DATE_NAMES = ("${run.date}", "${run.scheduledTime}", "HEADRACE_RUN_DATE", "HEADRACE_RUN_SCHEDULED_TIME")


class TaskVariable(Model):
    """An environment variable."""

    list_key = "name"

    name: str = Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$", max_length=253, description="Its name.")
    value: str = Field(description="Its text. No secret belongs here.")


class TaskDataset(Model):
    """A Connection that a task uses and, with path or table, the data in it."""

    rules = (
        Rule(
            "!has(self.path) || !(has(self.schema) || has(self.table))",
            lambda dataset: dataset.path is None or (dataset.schema_name is None and dataset.table is None),
            "give path, or schema and table, but not both",
        ),
        Rule(
            "!has(self.schema) || has(self.table)",
            lambda dataset: dataset.schema_name is None or dataset.table is not None,
            "schema needs table",
        ),
    )

    connection: ObjectName = Field(description="A Connection in this namespace. The task gets its variables.")
    path: str | None = Field(default=None, max_length=1024, description="A folder or file within it.")
    schema_name: _Name | None = Field(default=None, alias="schema", description="The schema of the table.")
    table: _Name | None = Field(default=None, description="A table within it.")


class ColumnUsers(Model):
    """The parts of a task that need one column."""

    column: _Name = Field(description="A column that the task needs.")
    used_by: list[_Name] = Field(min_length=1, description="What needs it.")


class TaskRead(TaskDataset):
    """A Connection that a task reads from and, with path or table, the data in it."""

    columns: list[_Name] = Field(
        default=[], description="The columns that it needs. Left out, it may need any."
    )
    used_by: list[_Name] = Field(default=[], description="What needs them, such as the names of dbt models.")
    column_users: list[ColumnUsers] = Field(
        default=[], description="For each column that only some of usedBy need, which those are."
    )

    def users_by_column(self) -> dict[str, list[str]]:
        """A column that only `columnUsers` names is needed too."""
        users = {name.lower(): (name, self.used_by) for name in self.columns}
        own: dict[str, list[str]] = {}
        for each in self.column_users:
            own.setdefault(each.column.lower(), []).extend(each.used_by)
            users[each.column.lower()] = (each.column, own[each.column.lower()])
        return dict(users.values())


class Task(Model):
    """A program that runs to its end. Its exit code says whether the run succeeded."""

    image: str = Field(
        pattern=r"^\S+$",
        max_length=1024,
        description="The container image. Only a cluster uses it.",
    )
    command: list[str] = Field(
        default=[], description="The program and its arguments. Left out, the image's own command runs."
    )
    env: list[TaskVariable] = Field(default=[], max_length=500, description="More environment variables.")
    reads: list[TaskRead] = Field(default=[], max_length=_MAX_DATASETS, description="What it reads.")
    writes: list[TaskDataset] = Field(default=[], max_length=_MAX_DATASETS, description="What it writes.")
    uses_date: bool = Field(
        default=True,
        description="False if it never reads the run's date, so that no date can be missed.",
    )

    @property
    def is_dated(self) -> bool:
        """A command or variable that names the date outweighs `usesDate`."""
        given = " ".join([*self.command, *(each.value for each in self.env)])
        return self.uses_date or any(name in given for name in _DATE_NAMES)

    @property
    def connections(self) -> list[str]:
        return sorted({each.connection for each in (*self.reads, *self.writes)})
