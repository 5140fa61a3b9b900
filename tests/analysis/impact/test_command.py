"""`headrace plan` as a user runs it: against git, a folder, an `up` state and a real API server."""

import json
import shutil
import subprocess
import sys

import pytest
import yaml
from typer.testing import CliRunner

from headrace.cli.main import build_app
from tests.analysis.impact.builders import ALLOW
from tests.support import ROOT
from tests.support.servers import free_port
from tests.support.waiting import eventually

HEADRACE = [sys.executable, "-m", "headrace"]


def headrace(*arguments):
    return CliRunner().invoke(build_app(), list(map(str, arguments)), catch_exceptions=False)


def planned(*arguments):
    done = headrace("plan", *arguments, "-o", "json")
    (namespace,) = json.loads(done.stdout)["namespaces"]
    return done.exit_code, namespace


def changes(namespace):
    return [f"{each['action']} {each['kind']} {each['name']}" for each in namespace["changes"]]


def effects(namespace):
    return {each["job"]: each["effect"] for each in namespace["jobs"]}


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


@pytest.fixture
def shop(tmp_path):
    ignored = shutil.ignore_patterns(".headrace", "lake")
    return shutil.copytree(ROOT / "examples/shop", tmp_path / "repo/shop", ignore=ignored)


@pytest.fixture
def base(shop, tmp_path):
    return ["--base", shutil.copytree(shop, tmp_path / "base")]


@pytest.mark.parametrize("renamed", ["name: total", "total"], ids=["in compute", "in the route too"])
def test_the_shop_example_against_git(shop, renamed):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for command in (["init", "-qb", "main"], ["add", "."], [*identity, "commit", "-qm", "Open the shop"]):
        subprocess.run(["git", *command], cwd=shop.parent, check=True)
    assert headrace("plan", shop, "--base", "main").stdout == "Against main: no changes.\n"

    edit(
        shop / "clean-orders.yaml",
        "- {name: country,",
        "- {name: tax, expr: price / 5}\n          - {name: country,",
    )
    assert headrace("plan", shop, "--base", "main").exit_code == 0

    edit(shop / "clean-orders.yaml", renamed, renamed.replace("total", "amount"))
    done = headrace("plan", shop, "--base", "main")
    assert done.exit_code == 1
    assert "revenue (stage by-country) uses 'total'" in done.stdout
    assert f'{ALLOW}: "clean-orders:drop:total"' in done.stdout

    edit(shop / "revenue.yaml", "total", "amount")
    done = headrace("plan", shop, "--base", "main")
    assert (done.exit_code, "Use coalesce(amount, total)" in done.stdout) == (1, True)

    edit(shop / "revenue.yaml", "sum(amount)", '"sum(coalesce(amount, total))"')
    edit(shop / "revenue.yaml", "spec:\n  stages:", "spec:\n  optionalFields: [amount, total]\n  stages:")
    assert headrace("plan", shop, "--base", "main").exit_code == 0

    said = headrace("plan", shop.rename(shop.with_name("moved")), "--base", "main").stdout
    assert "main has nothing here" in said
    assert said.endswith("cannot be known in full.\n")


def test_the_printed_annotation_can_be_pasted(shop, base):
    edit(shop / "clean-orders.yaml", "total", "amount")
    line = planned(shop, *base)[1]["allowWith"]
    edit(shop / "clean-orders.yaml", "  labels:", f"  annotations:\n    {line}\n  labels:")
    code, found = planned(shop, *base)
    assert (code, [each["excusedBy"] for each in found["findings"]]) == (0, ["Annotation"])


def test_changes_restarts_orphans_edges_and_what_lies_downstream(shop, base):
    edit(shop / "clean-orders.yaml", "orders/*.jsonl", "new/*.jsonl")
    code, found = planned(shop, *base)
    assert code == 0
    assert found["changes"][0]["diff"] == [
        {
            "change": "Changed",
            "stage": "orders",
            "field": "config.path",
            "before": "orders/*.jsonl",
            "after": "new/*.jsonl",
        }
    ]
    assert effects(found) == {"clean-orders": "NextRun"}
    assert found["edgesAdded"] == [{"from": "volume://landing/new", "to": "job/clean-orders"}]
    assert found["edgesRemoved"] == [{"from": "volume://landing/orders", "to": "job/clean-orders"}]
    assert (found["downstreamJobs"], found["slas"]) == (["revenue"], ["orders-are-clean"])
    (orphan,) = found["orphans"]
    assert headrace("plan", shop, *base).stdout.endswith("what it uses. Stalls clean-orders.\n")
    edit(
        shop / "clean-orders.yaml",
        "  parameters: {",
        f"  discardOffsets: ['{orphan['token']}']\n  parameters: {{",
    )
    assert planned(shop, *base)[1]["orphans"] == []


def test_a_folder_prunes_and_a_file_does_not(shop, base):
    (shop / "revenue.yaml").unlink()
    assert changes(planned(shop, *base)[1]) == ["Prune Pipeline revenue", "Prune Job revenue"]
    assert changes(planned(shop, *base, "--no-prune")[1]) == []
    edit(shop / "clean-orders.yaml", "total", "amount")
    done = headrace("plan", shop / "clean-orders.yaml", *base)
    assert done.stdout.endswith("1 to change. Breaks revenue.\n")
    assert "Problems" not in done.stdout


def test_a_job_that_is_not_in_the_files_can_no_longer_run(shop, base):
    pipeline, _ = yaml.safe_load_all((shop / "clean-orders.yaml").read_text().replace("reviewAbove", "limit"))
    (shop / "only.yaml").write_text(yaml.safe_dump(pipeline))
    code, found = planned(shop / "only.yaml", *base)
    assert (code, effects(found)) == (1, {"clean-orders": "Invalid"})


def test_a_draft_and_a_description_restart_nothing(shop, base):
    edit(shop / "clean-orders.yaml", "total", "amount")
    edit(shop / "clean-orders.yaml", "  stages:", "  draft: true\n  stages:")
    edit(shop / "revenue.yaml", "  stages:", "  description: By country\n  stages:")
    code, found = planned(shop, *base)
    assert (code, len(found["changes"]), found["jobs"]) == (0, 2, [])


def test_it_never_says_that_all_is_well_where_it_cannot_know(shop, base):
    edit(shop / "clean-orders.yaml", "inputs: [split.big, split.default]", "inputs: [script]")
    edit(
        shop / "clean-orders.yaml",
        "    - name: lake",
        "    - {name: script, type: Script, inputs: [split.big, split.default]}\n    - name: lake",
    )
    done = headrace("plan", shop, *base)
    assert done.exit_code == 0
    assert (
        "the columns that its stage script passes on to volume://lake/orders cannot be known" in done.stdout
    )
    assert done.stdout.endswith("Whether it breaks a Job cannot be known in full.\n")


def test_users_text_stays_text_and_a_misplaced_secret_is_not_shown(shop, base):
    edit(
        base[1] / "connections.yaml",
        "type: volume\n  config: {claimName: landing}",
        "type: s3\n  config: {bucket: b, secretAccessKey: hunter2}",
    )
    odd = "``` <b>@all\\e[2J\\n# x"
    edit(shop / "revenue.yaml", "  stages:", f'  description: "{odd}"\n  stages:')
    edit(shop / "revenue.yaml", "path: revenue,", 'path: "<b>@all", partitionBy: ["<b>@all"],')
    text, markdown = (headrace("plan", shop, *base, "-o", form).stdout for form in ("text", "markdown"))
    assert "\x1b" not in text + markdown and "hunter2" not in text + markdown
    assert "\n````diff\n" in markdown and "\n# x" not in markdown
    assert "- revenue needs '\\<b\\>@\N{ZERO WIDTH SPACE}all'" in markdown


def test_bad_input_is_explained(shop, base, tmp_path):
    def refusal(*arguments, code=1):
        done = headrace("plan", *arguments)
        assert done.exit_code == code
        return done.output

    (tmp_path / "empty").mkdir()
    assert "found no Headrace resource" in refusal(tmp_path / "empty", *base)
    assert "holds no Headrace resource" in refusal(shop, "--base", tmp_path / "empty")
    assert "is no folder, and as a git ref" in refusal(shop, "--base", "main")
    assert "standard input" in refusal("-", "--base", "main")
    assert "in place of a cluster" in refusal(shop, *base, "--state", shop, code=2)
    (base[1] / "revenue.yaml").write_text("kind: [")
    assert "cannot be known in full" in refusal(shop, *base, code=0)
    edit(shop / "revenue.yaml", "aggregate", "agregate")
    assert "revenue.yaml:10: stage 'by-country': unknown type" in refusal(shop, *base)


@pytest.mark.slow
def test_under_up(shop):
    def up():
        done = subprocess.run([*HEADRACE, "up", shop, "--once"], capture_output=True, text=True)
        listed = json.loads(headrace("status", "--state", shop, "-o", "json").stdout)["items"]
        return done, {each["metadata"]["name"]: each["status"] for each in listed if each["kind"] == "Job"}

    assert up()[0].returncode == 0
    assert headrace("stop", "revenue", "--state", shop).exit_code == 0
    assert changes(planned(shop, "--state", shop)[1]) == []
    headrace("start", "revenue", "--state", shop)

    edit(shop / "clean-orders.yaml", "total", "amount")
    edit(shop / "clean-orders.yaml", "  parameters: {", "  runToken: again\n  parameters: {")
    code, found = planned(shop, "--state", shop)
    assert (code, effects(found)) == (1, {"clean-orders": "Stays"})
    done, jobs = up()
    assert (done.returncode, jobs["clean-orders"]["version"]) == (1, 1)
    assert "BreakingChange" in json.dumps(jobs["clean-orders"]["conditions"])
    # It is applied, and still breaking.
    assert planned(shop, "--state", shop)[0] == 1

    (shop / "revenue.yaml").unlink()
    edit(shop / "clean-orders.yaml", "again", "once more")
    code, found = planned(shop, "--state", shop)
    assert (code, effects(found)) == (0, {"clean-orders": "RunsAgain", "revenue": "Stops"})
    done, jobs = up()
    assert (done.returncode, jobs["clean-orders"]["version"]) == (0, 2)


@pytest.fixture
def operator(kube):
    places = [f"--namespace={kube.name}", f"--lease-namespace={kube.name}", "--host=127.0.0.1"]
    command = [*HEADRACE, "operator", "--engine-image=localhost/headrace:none", f"--port={free_port()}"]
    with subprocess.Popen([*command, *places], env=kube.cluster.env) as process:
        yield
        process.kill()


@pytest.mark.slow
def test_on_a_cluster(shop, kube, operator):
    def status():
        return kube.get("hjob", "clean-orders").get("status", {})

    def ready():
        return next(each for each in status()["conditions"] if each["type"] == "Ready")

    def apply(name):
        kube.kubectl("apply", "-f", str(shop / name))

    here = [shop, "--kubeconfig", kube.cluster.kubeconfig, "-n", kube.name]
    assert effects(planned(*here)[1]) == {"clean-orders": "Starts", "revenue": "Starts"}
    room = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}}
    for name in ("landing", "lake"):
        kube.apply(
            {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": room}
        )
    apply("")
    eventually(lambda: status().get("instances") == 1)
    kube.patch("hjob", "revenue", {"spec": {"state": "Stopped"}})
    assert changes(planned(*here)[1]) == []

    edit(shop / "clean-orders.yaml", "total", "amount")
    assert planned(*here)[0] == 1
    apply("clean-orders.yaml")
    eventually(lambda: ready()["reason"] == "BreakingChange")
    assert "revenue (stage by-country) uses 'total'" in ready()["message"]
    assert status()["version"] == 1

    edit(shop / "revenue.yaml", "total", "amount")
    assert planned(*here)[0] == 1
    allowing = f"metadata: {{name: revenue, annotations: {{{ALLOW}: 'clean-orders:drop:total'}}}}"
    edit(shop / "revenue.yaml", "metadata: {name: revenue}", allowing)
    code, found = planned(*here)
    assert (code, effects(found)) == (0, {"clean-orders": "Restarts"})
    apply("revenue.yaml")
    eventually(lambda: status()["version"] == 2)

    edit(shop / "clean-orders.yaml", "amount", "total")
    code, found = planned(*here)
    assert (code, [each["excusedBy"] for each in found["findings"]]) == (0, ["Rollback"])
    apply("clean-orders.yaml")
    eventually(lambda: status()["version"] == 3)
