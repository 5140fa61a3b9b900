"""The stage type behind a user's class."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from headrace.api.job import Guarantee
from headrace.plugin.code.roles import ROLES, Code, Joiner, Stateful
from headrace.plugin.config import Column, ProcessorConfig
from headrace.sql.flow import ColumnFlow

if TYPE_CHECKING:
    from headrace.plugin.context import Context
    from headrace.plugin.processor import Processor


@dataclass(frozen=True)
class Outline:
    """What validation must know of a class."""

    role: type[Code[Any]]
    methods: frozenset[str]
    # The fields that its source is seen to ask each record for.
    asks_for: frozenset[str] = frozenset()

    @classmethod
    def of(cls, code: type[Code[Any]]) -> Outline:
        role = next(each for each in ROLES if issubclass(code, each))
        own = (name for base in code.__mro__ if base not in role.__mro__ for name in vars(base))
        return cls(role, frozenset(own))

    @property
    def is_checkpointed(self) -> bool:
        return issubclass(self.role, Stateful) and "snapshot" in self.methods

    @property
    def waits_for_the_end(self) -> bool:
        return not issubclass(self.role, Stateful) or ("finish" in self.methods and not self.is_checkpointed)


class BaseCodeConfig(ProcessorConfig):
    @abstractmethod
    def outline(self) -> Outline:
        """Asked by validation and the operator, so it runs no user's code."""

    @abstractmethod
    def instantiate(self, context: Context) -> Code[Any]: ...

    def input_fields(self) -> Sequence[str] | None:
        """The only fields that the code is given. None gives it all."""
        return None

    def output_columns(self, lane: str) -> Sequence[Column] | None:
        """The fields of a lane, and the types to which they are converted."""
        return None

    def keeps_undeclared(self) -> bool:
        """Whether the code may emit fields besides its `output_columns`."""
        return False

    def keeps_snapshot(self) -> bool:
        """Whether the code's snapshot outlives a run even where the next one reads the same records again."""
        return False

    def required_inputs(self) -> Sequence[str]:
        """For a Joiner: the inputs that must have a key for it to be merged."""
        return ()

    def optional_inputs(self) -> Sequence[str]:
        return ()

    def named_inputs(self) -> tuple[str, ...] | None:
        named = (*self.required_inputs(), *self.optional_inputs())
        return named if named or self.outline().role is Joiner else None

    def column_flow(self) -> ColumnFlow | None:
        given = self.input_fields()
        sources = frozenset(given or ())
        first, *others = (self.output_columns(lane) for lane in self.lanes())
        if not first or self.keeps_undeclared() or any(each != first for each in others):
            return ColumnFlow(used=sources, unpacked=sources, keeps_others=False) if given else None
        return ColumnFlow(
            assigned={column.name: sources for column in first},
            types={column.name: column.type for column in first},
            used=sources,
            keeps_others=False,
            reads_any=given is None,
        )

    def guarantee(self) -> Guarantee:
        return "ExactlyOnce"

    def needs_whole_run(self) -> bool:
        return self.outline().waits_for_the_end

    def why_whole_run(self) -> str:
        if issubclass(role := self.outline().role, Stateful):
            return "its code has finish(), and no snapshot() with which to checkpoint what it holds back"
        return f"its code is of the class {role.__name__}"

    def keys(self) -> tuple[str, ...] | None:
        return () if self.needs_whole_run() or self.outline().is_checkpointed else None

    def state_layout(self) -> str | None:
        return "a snapshot of Python code" if self.outline().is_checkpointed else None

    def metadata_kept(self, entering: frozenset[str]) -> frozenset[str]:
        return entering if issubclass(self.outline().role, Stateful) else frozenset()

    def open(self, context: Context) -> Processor:
        from headrace.plugin.code.opening import open_code

        return open_code(self, context)


class CodeConfig(BaseCodeConfig):
    """A processor that is a Transform, BatchTransform, Aggregator, Reducer or Joiner."""

    @abstractmethod
    def implementation(self) -> type[Code[Any]]: ...

    def outline(self) -> Outline:
        return Outline.of(self.implementation())

    def instantiate(self, context: Context) -> Code[Any]:
        return self.implementation()(self, context)
