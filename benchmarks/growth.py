"""Whether time and memory grow faster than the job, from a usual size to ten times that.

Each case has one process. It runs at size 1, and that cost of starting is taken off the other two. One run
varies by more than the target allows, so the sizes take turns for some rounds. Noise only adds to a time,
so the least of each size counts. It prints a Markdown table, a row as each case ends.

With --limit-mb, each case that needs no server runs once instead, under that limit on its memory.
"""

import argparse
import json
import re
import shutil
import sys
import tempfile
from pathlib import Path
from subprocess import PIPE, Popen
from typing import NamedTuple

from benchmarks.costs import python
from benchmarks.growth_cases import CASES, LIMITED_CASES, Case, Command
from benchmarks.growth_limited import limited
from benchmarks.growth_sources import SERVERS, SOURCE_CASES

_RUNNER = Path(__file__).with_name("growth_runner.py")
_MOST_GROWTH = 12
# A shorter time says more about the machine than about the case.
_LEAST_SECONDS = 0.15


class Run(NamedTuple):
    cpu: float
    megabytes: float
    printed: str


def measured(case: Case, sizes: list[int], interpreter: Path) -> list[Run]:
    with (
        tempfile.TemporaryDirectory() as scratch,
        (log := Path(scratch, "log")).open("w") as errors,
        Popen([interpreter, "-P", _RUNNER], stdin=PIPE, stdout=PIPE, stderr=errors, text=True) as runner,
    ):
        runs, made = [], dict[int, Command]()
        # Each input is made just before its run, or a reader of a server's log would meet the later ones too.
        for number, size in enumerate(sizes):
            if size not in made or not made[size].leaves:
                (folder := Path(scratch, str(number))).mkdir()
                made[size] = case(folder, size)
            command = made[size]
            for left in filter(Path.exists, command.leaves):
                shutil.rmtree(left)
            if command.after_first_run:
                _run(runner, command, log)
                command.after_first_run()
            runs.append(run := _run(runner, command, log))
            if command.records and not re.search(rf"\b{command.records:,} in, .* 0 errors", run.printed):
                sys.exit(f"it was to read {command.records:,} records: {run.printed}")
        return runs


def _run(runner: Popen[str], command: Command, log: Path) -> Run:
    assert runner.stdin
    assert runner.stdout
    print(json.dumps(command.arguments), file=runner.stdin, flush=True)
    if command.send:
        try:
            command.send()
        finally:
            runner.terminate()
    if not (line := runner.stdout.readline()):
        sys.exit(log.read_text()[-3000:])
    return Run(*json.loads(line))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="a regular expression for the cases to run")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the usual sizes")
    parser.add_argument("--rounds", type=int, default=3, help="how often each size is run")
    parser.add_argument("--python", type=Path, help="in place of one with the image's packages")
    parser.add_argument("--limit-mb", type=int, help="tells which cases finish in so many MiB of memory")
    options = parser.parse_args()
    (_print_outcomes if options.limit_mb else _print_growth)(options)


def _print_outcomes(options: argparse.Namespace) -> None:
    print("| Case | Size | Outcome | CPU s | Peak MiB without mapped files |")
    print("|---" * 5 + "|")
    for label, (case, usual) in (CASES | LIMITED_CASES).items():
        if re.search(options.only, label):
            size = max(2, round(usual * options.scale))
            cells = limited(case, size, options.limit_mb, options.python or python())
            print(f"| {label} | {size:,} | {cells} |", flush=True)


def _print_growth(options: argparse.Namespace) -> None:
    print("| Case | Usual size | CPU s | At 10 times | Ratio | In rounds | Peak MB | At 10 times |")
    print("|---" * 8 + "|", flush=True)
    with SERVERS:
        for label, (case, usual) in (CASES | SOURCE_CASES).items():
            if not re.search(options.only, label):
                continue
            size = max(2, round(usual * options.scale))
            # The first run loads the code.
            sizes = [1, *[1, size, 10 * size] * options.rounds]
            _, *runs = measured(case, sizes, options.python or python())
            print(f"| {label} | {size:,} | {_cells(runs[::3], runs[1::3], runs[2::3])} |", flush=True)


def _cells(starts: list[Run], usual: list[Run], large: list[Run]) -> str:
    start = min(run.cpu for run in starts)
    lesser, greater = ([run.cpu - start for run in runs] for runs in (usual, large))
    less, more = min(lesser), min(greater)
    times = f"{less:.2f} | {more:.2f}"
    # The peak is that of the process so far, so only the first round tells the sizes apart.
    peaks = f"{usual[0].megabytes:.0f} | {large[0].megabytes:.0f}"
    if less < _LEAST_SECONDS:
        return f"{times} | Too short to tell | | {peaks}"
    ratios = [high / low for low, high in zip(lesser, greater, strict=True)]
    ratio = f"**{more / less:.1f}**" if more > _MOST_GROWTH * less else f"{more / less:.1f}"
    return f"{times} | {ratio} | {min(ratios):.1f} to {max(ratios):.1f} | {peaks}"


if __name__ == "__main__":
    main()
