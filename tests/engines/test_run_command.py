"""`headrace run`, as a process."""

import json
import shutil
import signal
import subprocess

import pytest

from tests.support import ROOT
from tests.support.command import HEADRACE
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow
COMMAND = [*HEADRACE, "run"]
ENDLESS = """
apiVersion: headrace.dev/v1
kind: Pipeline
metadata: {name: endless}
spec:
  stages:
    - {name: numbers, type: generate, config: {follow: true, rateLimit: 200}}
    - {name: out, type: files.write, inputs: [numbers], config: {path: out}}
"""


def run(folder, *arguments, code=0):
    done = subprocess.run([*COMMAND, *arguments], cwd=folder, capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stderr) == (code, False), done.stderr
    return done


@pytest.fixture
def shop(tmp_path):
    return shutil.copytree(ROOT / "examples/shop", tmp_path / "shop")


def test_with_a_state_it_reads_only_what_is_new_until_it_is_reset(shop):
    def records(*more):
        done = run(shop, ".", "--job", "clean-orders", "--state", ".state", "-o", "json", *more)
        return json.loads(done.stdout)["records"]

    assert records() == {"in": 8, "out": 6, "errors": 3}
    assert records() == {"in": 0, "out": 0, "errors": 0}
    assert records("--reset", "--param", "reviewAbove=1000") == {"in": 8, "out": 4, "errors": 3}


@pytest.mark.parametrize(
    ("arguments", "code", "said"),
    [
        ([], 2, "'clean-orders' or 'revenue'"),
        (["--pipeline", "revenu"], 1, "did you mean 'revenue'"),
        (["--job", "clean-orders", "--param", "reviewAbov=1"], 1, "did you mean 'reviewAbove'"),
    ],
)
def test_a_mistake_is_named(shop, arguments, code, said):
    assert said in " ".join(run(shop, ".", *arguments, code=code).stderr.replace("│", "").split())


def test_ctrl_c_drains(tmp_path):
    (tmp_path / "endless.yaml").write_text(ENDLESS)
    with subprocess.Popen(
        [*COMMAND, "endless.yaml", "-o", "json"], cwd=tmp_path, stdout=subprocess.PIPE
    ) as process:
        try:
            eventually(lambda: list(tmp_path.glob("out/*.jsonl")))
        finally:
            process.send_signal(signal.SIGINT)
        result = json.loads(process.communicate()[0])
    lines = [line for file in tmp_path.glob("out/*.jsonl") for line in file.read_text().splitlines()]
    assert (process.returncode, result["outcome"], result["records"]["in"]) == (0, "Drained", len(lines))
