import json

import pytest
import yaml

from headrace.analysis.manifests import env_secrets, is_manifest_path, load_manifests
from headrace.analysis.manifests.documents import MAX_DEPTH
from headrace.analysis.manifests.files import MAX_FILE_BYTES
from headrace.api.connection import ConnectionSpec
from tests.analysis.builders import job_text, load, problems
from tests.support import ROOT
from tests.support.costly import LAUGHS

SHOP = (ROOT / "examples/shop/clean-orders.yaml").read_text() + "  runToken: grüß 🌊\n"
DOCUMENTS = list(yaml.safe_load_all(SHOP))
LIST = {"apiVersion": "v1", "kind": "List", "items": DOCUMENTS}
SECRET = "apiVersion: v1\nkind: Secret\nmetadata: {name: db}\n"


def errors(content, name="m.yaml"):
    return [str(each) for each in load(content, name).errors]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("bom.yaml", SHOP.encode("utf-8-sig")),
        ("joined.yaml", b"".join(f"---\n{each}".encode("utf-8-sig") for each in SHOP.split("---\n"))),
        ("utf16.yaml", SHOP.replace("\n", "\r\n").encode("utf-16")),
        ("utf16-no-mark.yaml", SHOP.encode("utf-16-be")),
        ("utf32.yaml", SHOP.encode("utf-32")),
        ("cr.yaml", SHOP.replace("\n", "\r")),
        ("markers.yaml", f"%YAML 1.1\n--- # first\n{SHOP}...\n---\n# nothing\n---"),
        ("tab-after-colon.yaml", SHOP.replace("kind: ", "kind:\t")),
        ("list.yaml", yaml.safe_dump(LIST)),
        ("list.JSON", json.dumps(LIST, indent="\t").replace("/", "\\/")),
        ("stream.json", "\n".join(map(json.dumps, DOCUMENTS))),
        ("json.yaml", json.dumps(LIST)),
    ],
    ids=lambda each: each if len(each) < 30 else "",
)
def test_however_it_was_saved_it_means_the_same(name, content):
    loaded = load(content, name)
    assert loaded.problems == []
    assert loaded.resources == load(SHOP).resources
    assert loaded.resources[1].spec.run_token == "grüß 🌊"


def test_folders_are_searched_except_hidden_ones_and_volumes(tmp_path):
    read = ["a.yaml", "b.YML", "deep/er/c.Yaml"]
    passed_over = [".git/d.yaml", "volumes/e.yaml", "deep/volumes/f.yaml", "._g.yaml", "h.txt"]
    for index, name in enumerate([*read, *passed_over]):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(job_text(name=f"job-{index}"))
    (tmp_path / "deep/loop").symlink_to(tmp_path)
    loaded = load_manifests([tmp_path, tmp_path / "a.yaml"])
    assert ([each.name for each in loaded.resources], loaded.problems) == (["job-0", "job-1", "job-2"], [])
    assert list(filter(is_manifest_path, [*read, *passed_over])) == read


def test_a_missing_file_and_a_broken_link_are_problems(tmp_path):
    (tmp_path / "link.yaml").symlink_to("gone")
    found = load_manifests([tmp_path, tmp_path / "absent"]).errors
    assert [each.message for each in found] == ["cannot be read: No such file or directory"] * 2


def test_what_is_not_ours_is_skipped_and_counted():
    others = [
        "apiVersion: batch/v1\nkind: Job\nmetadata: {name: job}\nspec: {a: 1, a: 2}",
        "apiVersion: tekton.dev/v1\nkind: Pipeline\nmetadata: {name: pipe}",
        "apiVersion: v1\nkind: PersistentVolumeClaim\nmetadata: {name: lake}",
        "resources: [a.yaml]\nvalue: !Ref other",
        SECRET + "data: {password: 'ENC[AES256_GCM]'}\nsops: {}",
    ]
    loaded = load("\n---\n".join([*others, job_text()]))
    assert (len(loaded.resources), loaded.skipped, loaded.problems) == (1, 5, [])


def test_json_data_beside_the_manifests_is_not_parsed():
    loaded = load('{"order_id": 1}\n{"order_id": ', "orders.json")
    assert (loaded.skipped, loaded.problems) == (1, [])


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("headrace.dev/v1", "headrace.dev/v2", "2: apiVersion must be headrace.dev/v1"),
        ("headrace.dev/v1", "hedrace.dev/v1", "2: apiVersion must be"),
        ("headrace.dev/v1", "headrace.io/v1", "2: apiVersion must be"),
        ("headrace.dev/v1", "v1", "2: apiVersion must be"),
        ("apiVersion: headrace.dev/v1\n", "", "2: apiVersion must be"),
        ("kind: Job", "kind: job", "3: unknown kind 'job'; did you mean 'Job'?"),
        ("kind: Job", "kind: [Job]", "3: kind must be"),
        ("{name: job}", "{name: My_Job}", "4: metadata.name must be a name of lower-case letters"),
        ("{name: job}", '{name: "job\\n"}', "4: metadata.name must be a name"),
        ("{name: job}", f"{{name: {'j' * 64}}}", "2: the name is used as a label value"),
        ("{name: job}", "{name: job, labels: {a: b,\n a.b/c: 1}}", "5: metadata.labels.a.b/c must be text"),
        ("kind: ", "kind:\u00a0", "4: this is not valid YAML: a no-break space"),
        ("spec:", "spek:", "5: unknown field 'spek'; did you mean 'spec'?"),
        (
            "parameters: {}",
            "runToken: 2",
            "5: spec.runToken must be text, but it is a number; put it in quotes",
        ),
        ("parameters: {}", "state: off", "5: spec.state must be 'Running' or 'Stopped'"),
        ("{}", "{a: 1,\n a: 2}", "6: this key is already set on line 5"),
        ("{}", "{a: .inf}", "5: Kubernetes cannot store infinity"),
        ("{}", "{a: !Ref b}", "5: a bare ! starts a YAML tag"),
        ("{}", "{a: {{ .Values.a }}}", "5: a key must be text"),
        ("{}", "{a: *nothing}", "5: this alias names no earlier anchor"),
        ("{}", "{a: &a [*a]}", "5: this alias names no earlier anchor"),
        ("{}", "{a: &a {b: 1}, c: {b: 2, <<: *a}}", "5: put << first"),
        ("{}", "{a: [*.errors]}", '5: this is not valid YAML: write "*.errors" in quotes'),
        ("{}", "{a: ${b}}", "5: this is not valid YAML: inside [ ] or { }, a value with ${ needs quotes"),
        ("{}", "{a: 'open", "5: this is not valid YAML"),
        ("{}", "{a: \x1b[2J}", "5: this line has a control character"),
        (
            "metadata: {name: job}",
            "metadata:\n\tname: job",
            "5: this is not valid YAML: the line is indented with a tab",
        ),
    ],
)
def test_a_mistake_is_one_error_at_its_line(old, new, expected):
    text = job_text().replace(old, new)
    (found,) = errors(text)
    assert found.startswith(f"m.yaml:{expected}")
    assert load(text).resources == []


def test_other_encodings_and_bad_json_are_refused_at_their_line():
    assert errors(job_text("{a: ü}").encode("cp1252")) == [
        "m.yaml:5: this is not UTF-8 text; save the file as UTF-8"
    ]
    (found,) = errors('{\n"apiVersion": "headrace.dev/v1"\n"kind": "Job"}', "m.json")
    assert found.startswith("m.json:3: this is not valid JSON")


def test_a_missing_separator_cannot_hide_a_resource():
    found = errors(job_text() + "apiVersion: v1\nkind: ConfigMap\n")
    assert found[0] == "m.yaml:6: this key is already set on line 2"


def test_a_broken_document_hides_none_of_the_next():
    loaded = load(job_text("[") + job_text("3", name="b") + job_text(name="c"))
    assert [each.line for each in loaded.errors] == [5, 10]
    assert [each.name for each in loaded.resources] == ["c"]


def test_an_item_of_a_list_is_found_at_its_own_line():
    text = json.dumps(LIST, indent=1).replace('"runToken"', '"runTokn"')
    line = text[: text.index("runTokn")].count("\n") + 1
    assert [each.line for each in load(text, "m.json").errors] == [line]


def test_a_resource_is_defined_once_in_each_namespace():
    elsewhere = job_text(name="job, namespace: other")
    assert errors(job_text() + elsewhere + job_text()) == [
        "m.yaml:14: the Job 'job' is already defined at m.yaml:4"
    ]


def test_a_manifest_saved_from_a_cluster_loses_what_the_server_added():
    text = (
        job_text(name="job, uid: x, resourceVersion: '7', creationTimestamp: null") + "status: {phase: What}"
    )
    (entry,) = load(text).entries
    assert entry.body["metadata"] == {"name": "job", "namespace": "default"}
    assert entry.resource.status.phase == "Pending"


@pytest.mark.parametrize(
    ("written", "severity"), [("NO", "Error"), ("0123", "Error"), ("9" * 25, "Error"), ("1.10", "Warning")]
)
def test_a_parameter_that_yaml_turns_into_another_value_must_be_quoted(written, severity):
    loaded = load(job_text(f"{{a: {written}}}"))
    assert [(each.severity, each.line) for each in loaded.problems] == [(severity, 5)]
    quoted = load(job_text(f"{{a: '{written}'}}"))
    assert (quoted.problems, quoted.resources[0].spec.parameters) == ([], {"a": written})


TOWER = ", ".join(["a0: &a0 []", *(f"a{n + 1}: &a{n + 1} [*a{n}]" for n in range(MAX_DEPTH))])


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("m.yaml", lambda: job_text(f"{{{LAUGHS}}}"), "aliases add more than 4 MiB"),
        ("m.yaml", lambda: job_text(f"{{{TOWER}}}"), "nested more than 64 levels"),
        ("m.yaml", lambda: job_text("[" * 1_000_000), "nested"),
        ("m.json", lambda: '{"apiVersion": ' + "[" * 1_000_000, "nested too deeply"),
        ("m.yaml", lambda: job_text(f"{{a: {'x' * 2**21}}}"), "larger than the 1.5 MiB"),
        ("m.yaml", lambda: job_text(f"{{? {'k' * 2000} : 1}}"), "at most 1,024 characters"),
        ("m.yaml", lambda: "---\n" * 20_001, "more than 20,000 documents"),
        ("m.yaml", lambda: "#" * (MAX_FILE_BYTES + 1), "larger than 16 MiB"),
    ],
)
def test_past_a_limit_it_is_refused(name, content, words):
    (found,) = errors(content(), name)
    assert words in found


def test_secrets_are_read_from_data_and_string_data():
    loaded = load(SECRET + "data: {a: Y2FuYXJ5, b: /w==, c: eA==}\nstringData: {c: canary}")
    assert loaded.secrets == {("default", "db"): {"a": b"canary", "b": b"\xff", "c": b"canary"}}
    assert "canary" not in repr(loaded)


@pytest.mark.parametrize(
    "line",
    [
        "data: {password: canary!}",
        "data: canary",
        "stringData: {password: [canary]}",
        "stringData: {password: abc,canary}",
        "stringData: {password: *canary}",
        "stringData: {password: !canary }",
        'stringData: {password: "\\canary"}',
        "stringData: {password: 'canary}",
        "stringData: {password: @canary}",
        "stringData:\n  password: canary: x",
        "stringData: {password: canary, password: canary}",
    ],
)
def test_no_problem_with_a_secret_shows_its_value(line):
    loaded = load(SECRET + line)
    assert loaded.errors
    assert "canary" not in repr(loaded) + "".join(problems(SECRET + line))


def test_secrets_come_from_variables_named_after_secret_and_key():
    references = {option: {"name": "shop-db", "key": f"{option}.txt"} for option in ("password", "token")}
    spec = ConnectionSpec.model_validate({"type": "generic", "secrets": references})
    secrets = env_secrets([spec], {"SHOP_DB_PASSWORD_TXT": "canary", "HOME": "/"})
    assert secrets == {"shop-db": {"password.txt": b"canary"}}
    assert "canary" not in repr(secrets)
