"""An origin or a destination is trusted with no more than it states."""

import pytest

from headrace.plugin import Column, ColumnFlow, DestinationConfig, OriginConfig, ProcessorConfig, Scan
from headrace.plugin.config import StageConfig
from headrace.stages import registry


class _NeverRuns:
    def open(self, context):
        raise NotImplementedError


@pytest.mark.parametrize("base", [OriginConfig, ProcessorConfig, DestinationConfig])
def test_a_type_that_says_nothing_is_unknown(base):
    config = type("Silent", (_NeverRuns, base), {})()
    assert (config.column_flow(), config.guarantee()) == (None, "BestEffort")


@pytest.mark.parametrize("base", [OriginConfig, DestinationConfig])
def test_a_flow_that_is_declared_by_hand_holds_for_each_table(base):
    flow = ColumnFlow.in_place(["id"])
    assert type("ByHand", (_NeverRuns, base), {"column_flow": lambda _: flow})().table_flow("t") is flow


def test_declared_columns_and_a_scan_follow_from_each_other():
    columns, scan = [Column(name="id", type="BIGINT")], Scan(["id"], types={"id": "BIGINT"})
    declaring = type("Declaring", (_NeverRuns, OriginConfig), {"declared_columns": lambda _: columns})()
    scanning = type("Scanning", (_NeverRuns, OriginConfig), {"table_scan": lambda *_: scan})()
    assert (declaring.table_scan(None), scanning.declared_columns()) == (scan, columns)
    assert declaring.column_flow() == ColumnFlow.declaring(columns, keeps_others=False)


def test_a_destination_that_replaces_takes_one_instance():
    assert type(
        "Whole", (_NeverRuns, DestinationConfig), {"needs_whole_run": lambda _: True}
    )().single_writer()


@pytest.mark.parametrize("name", sorted(registry.STAGE_TYPES))
def test_each_built_in_type_states_its_guarantee_and_no_flow_by_hand(name):
    kind = registry.stage_type(name)
    assert kind.guarantee is not StageConfig.guarantee
    for base, method in ((OriginConfig, "table_scan"), (DestinationConfig, "table_write")):
        if issubclass(kind, base):
            assert getattr(kind, method) is not getattr(base, method)
            assert (kind.column_flow, kind.table_flow) == (base.column_flow, base.table_flow)


def test_a_table_is_scanned_for_all_that_its_options_name():
    entry = {
        "name": "orders",
        "keys": ["id"],
        "replicationKey": "at",
        "where": "paid AND n > (SELECT m FROM t)",
    }
    config = registry.stage_type("postgres.read").model_validate({"connection": "db", "tables": [entry]})
    assert config.table_flow("public.orders").used == {"id", "at", "paid", "n"}
