import pytest

from headrace.importers.consents import _collects_whole_errors
from headrace.importers.draft import Pipeline, Stage

KEEP = Stage("keep", "select", ["in"], {"keep": ["id"]})
COLLECT = Stage("bad", "files.write", ["keep.errors"])


@pytest.mark.parametrize(
    ("stages", "expected"),
    [
        ([KEEP, COLLECT], True),
        ([KEEP, COLLECT, Stage("tidy", "select", ["keep"], {"drop": ["header_id"]})], True),
        ([KEEP, COLLECT, Stage("hide", "select", ["keep"], {"drop": ["ssn"]})], False),
        ([KEEP, COLLECT, Stage("hide", "mask", ["keep"])], False),
        ([KEEP], False),
        ([COLLECT], False),
    ],
)
def test_error_records_are_whole_only_where_no_field_is_hidden_by_name(stages, expected):
    assert _collects_whole_errors(Pipeline("p", stages)) is expected
