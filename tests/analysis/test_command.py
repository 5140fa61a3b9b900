import contextlib
import json
import re
import shutil
from copy import deepcopy

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace.analysis.compile import compile_plan, restart_hash
from headrace.analysis.issues import InvalidError
from headrace.api.connection import Connection
from headrace.api.job import Job
from headrace.api.pipeline import Pipeline
from tests.analysis.builders import load, problems, run
from tests.support import ROOT
from tests.support.command import invoke

# The environments are several sets of manifests, which tests/gitops validates one by one.
EXAMPLES = sorted(
    each for each in (ROOT / "examples").glob("*/") if each.name not in ("environments", "plugin", "tests")
)
SHOP = "\n---\n".join(each.read_text() for each in sorted((ROOT / "examples/shop").glob("*.yaml")))
DOCUMENTS = list(yaml.safe_load_all(SHOP))


def validate(*arguments, stdin=None):
    return invoke("validate", *arguments, stdin=stdin)


@pytest.fixture
def broken(tmp_path):
    path = shutil.copytree(ROOT / "examples/shop", tmp_path / "shop") / "clean-orders.yaml"
    path.write_text(path.read_text().replace("upper(", "uper("))
    lines = path.read_text().splitlines()
    return path, next(number for number, line in enumerate(lines, 1) if "uper(" in line)


@pytest.mark.parametrize("folder", EXAMPLES, ids=lambda each: each.name)
def test_the_examples_have_not_even_a_warning(folder):
    result = validate(folder, "--strict")
    assert result.exit_code == 0, result.output
    assert "no errors, no warnings" in result.stdout


def test_a_problem_is_printed_as_file_line_message(broken):
    path, line = broken
    result = validate(path.parent)
    assert result.exit_code == 1
    assert result.stdout == (
        f"{path}:{line}: stage 'priced': config.fields[1].expr: "
        "there is no function 'uper'; did you mean 'upper'?\n"
    )


def test_json_output_has_the_place_and_the_code(broken):
    path, line = broken
    result = validate(path.parent, "-o", "json")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["valid"], report["errors"]) == (1, False, 1)
    expected = {
        "file": str(path),
        "line": line,
        "code": "UnknownFunction",
        "resource": "Pipeline/clean-orders",
    }
    assert expected.items() <= report["problems"][0].items()


@pytest.mark.parametrize(("options", "exit_code"), [([], 0), (["--strict"], 1), (["--complete"], 1)])
def test_warnings_pass_unless_asked_otherwise(options, exit_code):
    result = validate(ROOT / "examples/shop/revenue.yaml", *options)
    assert "there is no Connection 'lake'" in result.stdout
    assert result.exit_code == exit_code


def test_standard_input_is_read():
    assert validate("-", stdin=SHOP).stdout.startswith(f"Checked {len(DOCUMENTS)} resources: no errors")


def test_finding_nothing_is_no_success(tmp_path):
    assert [validate(*arguments).exit_code for arguments in ([tmp_path], [tmp_path / "absent"], [])] == [
        1,
        1,
        2,
    ]


def places(value):
    """Each container in the value, with each of its keys."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


ODD_TEXTS = [
    "",
    "${",
    "${reviewAbove}",
    "${run.date}",
    "*.errors",
    "a.b.c",
    "'",
    "\0",
    "..",
    "[",
    "lambda x: x",
]
ODD_VALUES = st.sampled_from([None, True, -1, 0.5, 10**30, [], {}, [None], [[]], {"name": None}, *ODD_TEXTS])
OWN_VALUES = st.sampled_from([holder[key] for holder, key in places(DOCUMENTS)])


def assert_answered(content):
    """Each problem has its place, and what passes can be compiled."""
    found = problems(content, "complete")
    lines = len(re.split(rb"\r\n?|\n", content))
    assert all(1 <= int(re.match(r"m\.yaml:(\d+): \S", each)[1]) <= lines for each in found)
    loaded = load(content)
    pipelines = {each.name: each.spec for each in loaded.of_kind(Pipeline)}
    connections = {each.name: each.spec for each in loaded.of_kind(Connection)}
    for job in loaded.of_kind(Job):
        if spec := pipelines.get(job.spec.pipeline.name):
            restart_hash(job, spec, connections)
            with contextlib.suppress(InvalidError) if found else contextlib.nullcontext():
                compile_plan(job, spec, 1, connections, run())


@settings(max_examples=settings().max_examples * 2)
@given(st.randoms(use_true_random=True), st.lists(ODD_VALUES | OWN_VALUES, min_size=1, max_size=2))
def test_no_change_of_a_value_ends_in_a_traceback(random, values):
    documents = deepcopy(DOCUMENTS)
    for value in values:
        holder, key = random.choice(list(places(documents)))
        if random.random() < 0.2:
            del holder[key]
        else:
            holder[key] = deepcopy(value)
    assert_answered("\n---\n".join(map(json.dumps, documents)).encode())


SPLINTERS = [
    b"",
    b"\t",
    b"\n",
    b"\r",
    b": ",
    b"- ",
    b"&a ",
    b"*a",
    b"<<: ",
    b"? ",
    b"!!",
    b"|",
    b"---\n",
    b"\xff",
]


@settings(max_examples=settings().max_examples * 2)
@given(
    st.randoms(use_true_random=True), st.sampled_from(SPLINTERS) | st.binary(max_size=3), st.integers(0, 30)
)
def test_no_damage_to_the_text_ends_in_a_traceback(random, splinter, lost):
    content = SHOP.encode()
    at = random.randrange(len(content))
    assert_answered(content[:at] + splinter + content[at + lost :])
