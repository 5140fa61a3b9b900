"""What a contender costs, and a table of several.

CPU is user plus system time over all threads and descendant processes, start-up included.
"""

import argparse
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tests.support import ROOT
from tests.support.tools import tool

RUNS = 5
_WATCHER = Path(__file__).with_name("watcher.py")


@dataclass(frozen=True)
class Cost:
    cpu: float
    wall: float
    megabytes: float


def measure_program(*command: object, env: Mapping[str, str] | None = None) -> Cost:
    """What it prints is shown only if it fails."""
    words = [str(word) for word in command]
    with tempfile.TemporaryFile() as log:
        done = subprocess.run(
            [sys.executable, "-I", _WATCHER, *words],
            env={**os.environ, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
        )
        if done.returncode:
            log.seek(0)
            sys.exit(f"{log.read()[-6000:].decode(errors='replace')}\nfailed: {' '.join(words)}")
    return Cost(*map(float, done.stdout.split()))


@cache
def python() -> Path:
    """With the packages of the image and this checkout. The tests need NumPy, which Arrow would load too."""
    programs = tool("runtime", ".", owner=ROOT)
    (packages,) = programs.parent.glob("lib/python*/site-packages")
    (packages / "headrace.pth").write_text(f"{ROOT / 'operator'}\n")
    return programs / "python"


def measure(*arguments: object) -> Cost:
    return measure_program(python(), *arguments)


def command(*arguments: object, commit: str | None = None) -> Cost:
    """Of `headrace`, from this checkout or from one of its commits."""
    env = {"PYTHONPATH": str(_source_at(commit))} if commit else None
    return measure_program(python(), "-m", "headrace", *arguments, env=env)


@cache
def _source_at(commit: str) -> Path:
    folder = ROOT / "build/commits" / commit
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    archive = subprocess.run(
        ["git", "archive", commit, "operator"], cwd=ROOT, check=True, capture_output=True
    )
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    subprocess.run([python(), "-m", "compileall", "-q", folder], check=True)
    return folder / "operator"


def add_against(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--against", metavar="COMMIT", help="Also run this commit's code in each round.")


def at(label: str, commit: str | None) -> str:
    return f"{label}, at {commit}" if commit else label


def report_against(costs: Mapping[str, Sequence[Cost] | str], commit: str | None) -> None:
    for label, runs in costs.items() if commit else ():
        if isinstance(earlier := costs.get(at(label, commit)), list) and isinstance(runs, list):
            cpu, wall = (ratio(runs, earlier, figure) for figure in ("cpu", "wall"))
            print(f"{label}: {cpu:.2f} times the CPU and {wall:.2f} times the wall time of {commit}")


def duck(statement: str) -> Cost:
    return measure("-c", "import sys, duckdb; duckdb.execute(sys.argv[1])", statement)


def interleaved(contenders: Mapping[str, Callable[[], Cost]], runs: int) -> dict[str, list[Cost]]:
    """Each runs once in a round, so that a change in the machine's load meets them all.

    The order is shuffled, so that none always follows the same one and inherits what that left behind.
    """
    orders = (random.Random(seed).sample(list(contenders), len(contenders)) for seed in range(runs))
    rounds = [{label: contenders[label]() for label in order} for order in orders]
    return {label: [each[label] for each in rounds] for label in contenders}


def median(runs: Sequence[Cost], figure: str) -> float:
    return statistics.median(getattr(run, figure) for run in runs)


def ratio(runs: Sequence[Cost], limit: Sequence[Cost], figure: str) -> float:
    """Of the medians, so that it follows from the times that are printed beside it."""
    return median(runs, figure) / median(limit, figure)


def report(costs: Mapping[str, Sequence[Cost] | str], title: str = "") -> None:
    """The first is the limit. Text in place of costs says why there are none."""
    limit = next(iter(costs.values()))
    assert not isinstance(limit, str)
    print(f"{title:40}{'CPU s':>8}{'ratio':>8}{'wall s':>8}{'ratio':>8}{'peak MB':>9}{'runs':>6}")
    for label, runs in costs.items():
        if isinstance(runs, str):
            print(f"{label:40}{runs}")
            continue
        cells = "".join(
            f"{median(runs, each):8.2f}{ratio(runs, limit, each):8.2f}" for each in ("cpu", "wall")
        )
        peak = max(run.megabytes for run in runs)
        print(f"{label:40}{cells}{f'{peak:.0f}' if peak else '':>9}{len(runs):6}")
    print(f"{os.cpu_count()} cores, at a load of {os.getloadavg()[1]:.1f} over five minutes\n", flush=True)
