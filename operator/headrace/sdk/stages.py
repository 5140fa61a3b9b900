"""Stages while they are being built, and the lanes between them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import TYPE_CHECKING, TypeVar

from headrace.analysis.parameters import ANY_RUN, all_values
from headrace.analysis.stages import resolve_stage
from headrace.api.model import Json
from headrace.api.pipeline import Parameter, PipelineSpec, Stage
from headrace.api.plan import ERRORS, EVENTS, MAIN, Lane
from headrace.sdk.errors import SdkError
from headrace.sdk.manifests import as_fields
from headrace.sql.relational import DEFAULT
from headrace.translate import GapError
from headrace.translate.streamsets.translation import is_expression, translate_predicate

if TYPE_CHECKING:
    from headrace.sdk.pipelines import PipelineBuilder

Readers = TypeVar("Readers", bound="StageBuilder | Sequence[StageBuilder]")
_SETTINGS = ("description", "onError", "requiredFields", "preconditions", "runIf", "renamedFrom")


@dataclass(frozen=True)
class Output:
    """One lane of a stage. `output >> stage` connects it."""

    pipeline: PipelineBuilder
    lane: Lane

    def __rshift__(self, readers: Readers) -> Readers:
        for reader in _listed(readers):
            if reader not in self.pipeline.stages.values():
                raise SdkError(f"{reader!r} is not a stage of the pipeline that '{self.lane}' is in")
            if self.lane not in reader.inputs:
                reader.inputs.append(self.lane)
        return readers


class StageBuilder:
    def __init__(self, pipeline: PipelineBuilder, name: str, type_: str) -> None:
        self._pipeline = pipeline
        self._name = name
        self.type = type_
        self.inputs: list[Lane] = []
        self.config: dict[str, Json] = {}
        # What any stage can have, such as onError.
        self.settings: dict[str, Json] = {}

    def __repr__(self) -> str:
        return f"<stage '{self.name}' ({self.type})>"

    @property
    def name(self) -> str:
        return self._name

    def set(self, **options: Json) -> None:
        """Options of its type, and the settings of any stage. None removes one."""
        for name, value in as_fields(options).items():
            place = self.settings if name in _SETTINGS else self.config
            if value is None:
                place.pop(name, None)
            elif name == "preconditions" and isinstance(value, list):
                place[name] = [as_sql(each) for each in value]
            else:
                place[name] = as_sql(value) if name in ("where", "runIf") else value

    @property
    def output_lanes(self) -> tuple[str, ...]:
        """Its data lanes in order, as `inputs` names them."""
        return tuple(str(Lane(self.name, lane)) for lane in self._data_lanes())

    def lane(self, which: int | str) -> Output:
        lanes = self._data_lanes()
        if isinstance(which, int) and -len(lanes) <= which < len(lanes):
            return self._output(lanes[which])
        if isinstance(which, str) and which in lanes:
            return self._output(which)
        raise SdkError(f"{self!r} has no lane {which!r}; it has: {', '.join(self.output_lanes) or 'none'}")

    @property
    def errors(self) -> Output:
        return self._output(ERRORS)

    @property
    def events(self) -> Output:
        return self._output(EVENTS)

    def __rshift__(self, readers: Readers) -> Readers:
        return self.lane(0) >> readers

    def __ge__(self, readers: Readers) -> Readers:
        return self.events >> readers

    def connect_outputs(
        self, stages: Sequence[StageBuilder], output_lane_index: int = 0, *, event_lane: bool = False
    ) -> None:
        (self.events if event_lane else self.lane(output_lane_index)) >> stages

    def connect_inputs(
        self,
        stages: Sequence[StageBuilder],
        target_stage_output_lane_index: int = 0,
        *,
        event_lane: bool = False,
    ) -> None:
        for stage in stages:
            stage.connect_outputs([self], target_stage_output_lane_index, event_lane=event_lane)

    def disconnect_output_lanes(self, stages: Iterable[StageBuilder] | None = None) -> None:
        """From these stages, or from all."""
        for reader in self._pipeline.stages.values() if stages is None else stages:
            reader.disconnect_input_lanes([self])

    def disconnect_input_lanes(self, stages: Iterable[StageBuilder] | None = None) -> None:
        """From these stages, or from all."""
        names = None if stages is None else {stage.name for stage in stages}
        self.inputs = [lane for lane in self.inputs if names is not None and lane.stage not in names]

    def manifest(self) -> dict[str, Json]:
        parts = {"inputs": [str(lane) for lane in self.inputs], **self.settings, "config": self.config}
        return {"name": self.name, "type": self.type} | {key: part for key, part in parts.items() if part}

    def _output(self, lane: str) -> Output:
        if self._pipeline.stages.get(self.name) is not self:
            raise SdkError(f"{self!r} was removed from its pipeline")
        return Output(self._pipeline, Lane(self.name, lane))

    def _data_lanes(self) -> list[str]:
        declared = [Parameter.model_construct(**each) for each in self._pipeline.parameters.values()]
        values = all_values(PipelineSpec.model_construct(parameters=declared, stages=[]), {}, ANY_RUN)
        stage = Stage.model_construct(name=self.name, type=self.type, config=self.config)
        try:
            lanes = resolve_stage(0, stage, values).lanes()
        except TypeError:
            # A value that is not JSON.
            lanes = None
        # Where the options are not valid yet, `build` will say so.
        return [lane for lane in ((MAIN,) if lanes is None else lanes) if lane != EVENTS]


class Selector(StageBuilder):
    """A `route` stage. Each predicate has a lane, and `default` comes last."""

    def __init__(self, pipeline: PipelineBuilder, name: str, type_: str) -> None:
        super().__init__(pipeline, name, type_)
        # How each translated condition was written.
        self._written: dict[str, str] = {}

    @property
    def predicates(self) -> list[dict[str, str]]:
        """Each as `predicate` and `outputLane`, in the order of the lanes."""
        routes = [*self._routes, {"name": DEFAULT, "where": DEFAULT}]
        return [
            {"predicate": self._written.get(each["where"], each["where"]), "outputLane": each["name"]}
            for each in routes
        ]

    @predicates.setter
    def predicates(self, predicates: Sequence[str | dict[str, str]]) -> None:
        self._set_routes(self._as_routes(predicates))

    def add_predicates(self, predicates: Sequence[str | dict[str, str]]) -> None:
        """Each goes to the front in turn. One that is a dict names its lane in `outputLane`."""
        self._set_routes([*reversed(self._as_routes(predicates)), *self._routes])

    def remove_predicate(self, predicate: str | dict[str, str]) -> None:
        doomed = [each for each in self.predicates[:-1] if predicate in (each, each["predicate"])]
        if not doomed:
            raise SdkError(f"{self!r} has no predicate {predicate!r} that can be removed")
        self._set_routes([each for each in self._routes if each["name"] != doomed[0]["outputLane"]])

    def __rshift__(self, readers: Readers) -> Readers:
        """Connects the first lane that has no reader yet."""
        taken = {lane for stage in self._pipeline.stages.values() for lane in stage.inputs}
        for lane in self._data_lanes():
            if Lane(self.name, lane) not in taken:
                return self.lane(lane) >> readers
        raise SdkError(f"each lane of {self!r} has a reader; choose one with lane(INDEX) or lane(NAME)")

    @property
    def _routes(self) -> list[dict[str, str]]:
        return list(self.config.get("lanes", []))

    def _data_lanes(self) -> list[str]:
        return [each["outputLane"] for each in self.predicates]

    def _as_routes(self, predicates: Sequence[str | dict[str, str]]) -> list[dict[str, str]]:
        if isinstance(predicates, str):
            raise SdkError("give the predicates as a list")
        given = [each if isinstance(each, dict) else {"predicate": each} for each in predicates]
        taken = {*self._data_lanes(), *(each.get("outputLane") for each in given)}
        unused = (name for number in count(1) if (name := f"lane{number}") not in taken)
        routes = []
        for each in (each for each in given if each["predicate"] != DEFAULT):
            self._written[where := as_sql(each["predicate"])] = each["predicate"]
            routes.append({"name": each.get("outputLane") or next(unused), "where": where})
        return routes

    def _set_routes(self, routes: list[dict[str, str]]) -> None:
        gone = {Lane(self.name, each["name"]) for each in self._routes}
        gone -= {Lane(self.name, each["name"]) for each in routes}
        self.config["lanes"] = routes
        for reader in self._pipeline.stages.values():
            reader.inputs = [lane for lane in reader.inputs if lane not in gone]


def as_sql(condition: Json) -> Json:
    try:
        return (
            translate_predicate(condition)
            if isinstance(condition, str) and is_expression(condition)
            else condition
        )
    except GapError as error:
        raise SdkError(str(error)) from None


def _listed(readers: StageBuilder | Sequence[StageBuilder]) -> Sequence[StageBuilder]:
    return readers if isinstance(readers, Sequence) else [readers]
