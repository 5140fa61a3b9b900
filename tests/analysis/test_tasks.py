"""What `validate` says of a task, and which variables it gets."""

import json

import pytest

from headrace.analysis.parameters import SOME_RUN
from headrace.analysis.tasks import compile_task
from headrace.api.connection import ConnectionSpec
from headrace.api.job import Job
from tests.analysis.builders import manifest, problems

SECRET = {"name": "s", "key": "k"}
LAKE = {"type": "volume", "config": {"claimName": "disk"}}


def spec(*connections, task=None, **fields):
    reads = [{"connection": each} for each in connections]
    return {"task": {"image": "tool", "reads": reads, **(task or {})}, **fields}


def own_container(**fields):
    return {"spec": {"containers": [{"name": "engine", **fields}]}}


def variables(name, connection):
    job = Job.model_validate({"metadata": {"name": "j"}, "spec": spec(name)})
    task = compile_task(job, {name: ConnectionSpec.model_validate(connection)}, SOME_RUN).task
    texts = {name: text for name, text in task.env.items() if not name.startswith("HEADRACE_RUN_")}
    return texts | dict.fromkeys(task.secrets, "<secret>") | {k: f"<{v}>" for k, v in task.claims.items()}


def test_a_database_gives_its_options_with_their_defaults_and_the_tls_that_an_engine_would_use():
    config = {"host": "db.example.com", "database": "shop", "user": "app"}
    assert variables("eu-db", {"type": "postgres", "config": config, "secrets": {"password": SECRET}}) == {
        "EU_DB_HOST": "db.example.com",
        "EU_DB_PORT": "5432",
        "EU_DB_DATABASE": "shop",
        "EU_DB_USER": "app",
        "EU_DB_SSL_MODE": "verify-full",
        "EU_DB_CONNECT_TIMEOUT": "10s",
        "EU_DB_PASSWORD": "<secret>",
    }


@pytest.mark.parametrize(
    ("type_", "config", "secret", "expected"),
    [
        ("volume", {"claimName": "disk"}, None, {"C_PATH": "<disk>"}),
        ("kafka", {"brokers": ["a:1", "b:2"]}, None, {"C_BROKERS": "a:1,b:2", "C_TLS": "false"}),
        ("mysql", {"host": "db", "database": "d", "user": "u"}, "password", {"C_TLS": "true"}),
        ("http", {"headers": {"A": "b"}}, "url", {"C_URL": "<secret>", "C_HEADERS": '{"A": "b"}'}),
        ("snowflake", {"account": "a-b", "user": "u", "database": "d"}, "token", {"C_SCHEMA": "PUBLIC"}),
        ("generic", {"hosts": ["a,b"]}, "api.key", {"C_HOSTS": '["a,b"]', "C_API_KEY": "<secret>"}),
    ],
)
def test_the_variables_of_other_types(type_, config, secret, expected):
    found = variables("c", {"type": type_, "config": config, "secrets": {secret: SECRET} if secret else {}})
    assert {name: found.get(name) for name in expected} == expected


def test_a_name_that_starts_with_a_digit_is_one_that_a_shell_takes():
    assert variables("2025.archive", LAKE) == {"_2025_ARCHIVE_PATH": "<disk>"}


@pytest.mark.parametrize(
    ("job", "said"),
    [
        (spec("lak"), "there is no Connection 'lak' in these files; did you mean 'lake'?"),
        (spec("a-b", "a.b"), "A_B_PATH would come from both 'path' of the Connection 'a-b' and 'path' of"),
        (spec("lake", task={"env": [{"name": "LAKE_PATH", "value": "x"}]}), "'lake' and task.env"),
        (spec(task={"env": [{"name": "HEADRACE_RUN_ID", "value": "x"}]}), "both the run and task.env"),
        (spec("lake", podTemplate=own_container(env=[{"name": "LAKE_PATH"}])), "and the podTemplate"),
        (spec(task={"command": ["echo", "${run.day}"]}), "no value 'run.day'; did you mean 'run.date'?"),
        (spec(podTemplate=own_container(image="other")), "give the image as task.image"),
        (spec(parameters={"a": 1}), "a task has no parameters"),
        (spec(rollout={}), "a task has no versions"),
        (spec(instances=2), "instances is at most 1"),
        (spec(pipeline={"name": "p"}), "give exactly one of pipeline and task"),
        (spec(timeout="0s"), "must be more than zero"),
    ],
)
def test_a_mistake_is_named(job, said):
    lakes = "".join(manifest("Connection", name, json.dumps(LAKE)) for name in ("lake", "a-b", "a.b"))
    (found,) = problems(lakes + manifest("Job", "j", json.dumps(job)), "complete")
    assert said in found and "warning" not in found


def test_an_sla_on_records_cannot_measure_a_task():
    sla = manifest("DataSLA", "s", json.dumps({"job": "j", "metric": "ErrorRate", "max": 1}))
    (found,) = problems(manifest("Job", "j", json.dumps(spec())) + sla, "complete")
    assert found.endswith("the Job 'j' runs a task, which has no ErrorRate: use Freshness or RunDuration")
