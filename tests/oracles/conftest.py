from collections import Counter

import pytest

from tests.oracles.databases import Databases
from tests.support.postgres import postgres_server


@pytest.fixture(scope="session")
def _databases():
    with postgres_server(synchronous_commit="off", autovacuum="off") as server:
        yield Databases.on(server)


@pytest.fixture
def databases(_databases):
    yield _databases
    _databases.clear()


def pytest_terminal_summary(terminalreporter):
    """The shares of `plan`'s verdicts, over all batches and workers."""
    reports = (each for outcome in ("passed", "failed") for each in terminalreporter.stats.get(outcome, []))
    tallies = (value for each in reports for name, value in each.user_properties if name == "plan")
    total = sum(map(Counter, tallies), Counter())
    edits = total["safe"] + total["breaking"] + total["unknown"]
    for verdict, count in sorted(total.items()):
        share = "" if "," in verdict else f" of {edits} edits ({count / edits:.1%})"
        terminalreporter.write_line(f"plan: {verdict}: {count}{share}")
