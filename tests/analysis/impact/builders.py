"""Short ways to write Jobs that hand data to each other, and stage types that only declare their columns."""

from headrace.analysis.impact import check_change
from headrace.analysis.validate import validate_pipeline
from headrace.api.kinds import parse
from headrace.api.resource import API_VERSION
from headrace.plugin.config import Dataset, DestinationConfig, OriginConfig, ProcessorConfig
from headrace.plugin.contract import Scan, Write
from headrace.plugin.select_flows import select_flows
from headrace.sql.flow import ColumnFlow

ALLOW = "headrace.dev/allow-breaking"


def manifest(kind, name, spec, **annotations):
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name, **annotations}, "spec": spec}


LAKE = manifest("Connection", "lake", {"type": "volume", "config": {"claimName": "lake"}})


def stage(type_, **config):
    return {"type": type_, "config": config}


def read(path, **config):
    return stage("files.read", connection="lake", path=path, **config)


def write(path, format="parquet", **config):
    return stage("files.write", connection="lake", path=path, format=format, **config)


def compute(**fields):
    return stage("compute", fields=[{"name": name, "expr": expr} for name, expr in fields.items()])


def convert(**types):
    return stage("convert", fields=columns(**types))


def columns(**types):
    return [{"name": name, "type": type_} for name, type_ in types.items()]


def rename(old, new):
    return stage("select", rename=[{"from": old, "to": new}])


def where(condition):
    return stage("filter", where=condition)


def mask(name, method="Hash", **options):
    return stage("mask", fields=[{"name": name, "method": method, **options}])


def chain(*stages, **spec):
    """Each stage reads the one before it, unless it names its inputs."""
    inputs = [[], *([f"s{index}"] for index in range(len(stages) - 1))]
    return {
        "stages": [{"name": f"s{i}", "inputs": inputs[i], **each} for i, each in enumerate(stages)],
        **spec,
    }


def job(name, *stages, given=None, **spec):
    """A Job, and a Pipeline of the same name."""
    running = {"pipeline": {"name": name}, "parameters": given or {}}
    return [manifest("Pipeline", name, chain(*stages, **spec)), manifest("Job", name, running)]


def resources(jobs):
    found = [parse(body) for bodies in ([LAKE], *jobs) for body in bodies]
    issues = [x for each in found if each.kind == "Pipeline" for x in validate_pipeline(each.spec)]
    assert not [each.message for each in issues if each.severity == "Error"]
    return found


def findings(before, after):
    return check_change(resources(before), resources(after))


def verdicts(before, after):
    """Each finding's name, or else its code, with the Jobs that it affects."""
    return {
        each.name or each.code: sorted({x.job for x in each.affected}) for each in findings(before, after)
    }


class _NeverRuns:
    def open(self, context):
        raise NotImplementedError


class Script(_NeverRuns, ProcessorConfig):
    code: str = ""


class Sink(_NeverRuns, DestinationConfig):
    pass


class Unpack(_NeverRuns, ProcessorConfig):
    field: str

    def column_flow(self):
        fields = frozenset({self.field})
        return ColumnFlow(used=fields, dropped=fields, unpacked=fields)


class Query(_NeverRuns, ProcessorConfig):
    query: str

    def input_flows(self, lanes):
        return select_flows(self.query, {lane: lane for lane in lanes})


class _Database(_NeverRuns):
    def datasets(self, connections):
        return [Dataset(f"postgres://{self.host}/{table}", table=table) for table in self.tables]


class ReadTables(_Database, OriginConfig):
    host: str
    tables: list[str]

    def table_scan(self, table):
        return Scan()


class WriteTables(_Database, DestinationConfig):
    host: str
    tables: list[str]

    def table_write(self, table):
        return Write()
