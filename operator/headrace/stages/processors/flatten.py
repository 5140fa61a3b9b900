"""The `flatten` stage."""

from collections.abc import Iterator

from pydantic import Field

from headrace import sql
from headrace.api.errors import StageError
from headrace.plugin.config import ColumnFlow, FieldName, StepsConfig
from headrace.plugin.context import Context
from headrace.plugin.steps import Assign, Failure, Fields, Project, Step
from headrace.sql.casts import NULL_TYPE
from headrace.sql.expressions import struct_members
from headrace.sql.fields import fields_named


class Flatten(StepsConfig):
    """Turns the members of structs into fields, such as address_city. Lists and JSON stay as they are."""

    fields: list[FieldName] = Field(default=[], description="The structs to flatten. By default all.")
    separator: str = Field(default="_", description="What joins the names.")
    depth: int = Field(default=32, ge=1, description="How many levels to take apart.")

    def column_flow(self) -> ColumnFlow | None:
        named = frozenset(self.fields)
        return ColumnFlow(used=named, dropped=named, unpacked=named) if named else None

    def flattened(self, path: tuple[str, ...], structs: int) -> tuple[str, ...]:
        """Where a member ends up. `structs` is how far its path leads through nothing but structs."""
        is_chosen = not self.fields or fields_named(path[0], self.fields)
        length = min(structs, self.depth + 1) if is_chosen else 1
        return self.separator.join(path[:length]), *path[length:]

    def steps(self, fields: Fields, context: Context) -> list[Step]:
        steps: list[Step] = []
        output: dict[str, str] = {}
        for field, type_ in fields.items():
            is_chosen = bool(fields_named(field, self.fields))
            if is_chosen and type_ != NULL_TYPE and not struct_members(type_):
                advice = "; parse it with columns instead" if type_ in ("JSON", "VARCHAR") else ""
                raise StageError(f"'{field}' is {type_} and no struct{advice}", reason="InvalidExpression")
            depth = self.depth if is_chosen or not self.fields else 0
            for name, value in self._leaves(field, sql.identifier(field), type_, depth):
                if fields_named(name, output):
                    raise StageError(
                        f"two fields would be named '{name}'; choose another separator", reason="FieldExists"
                    )
                output[name] = field if name == field else f"_hr_member_{len(steps)}"
                if name != field:
                    steps.append(Assign(output[name], value, Failure.of_expression(name)))
        return [*steps, Project(tuple(output.items()))]

    def _leaves(self, name: str, value: str, type_: str, depth: int) -> Iterator[tuple[str, str]]:
        if not (depth and (members := struct_members(type_))):
            yield name, value
            return
        for member, its_type in members:
            inner = f"struct_extract({value}, {sql.literal(member)})"
            yield from self._leaves(f"{name}{self.separator}{member}", inner, its_type, depth - 1)
