"""Followers read one night at a time, have its date, catch up, and never skip a date in silence."""

import pytest

from headrace.reconcile.job import runs, triggers, upstream
from tests.oracles.deployment import seeds
from tests.oracles.nights import Nights


@pytest.mark.parametrize("seed", seeds(0.1))
def test_a_fleet_lives_through_bad_nights(seed):
    Nights(seed).live()


def _each_has_a_new_success(job, view, run, tick):
    """The rule of release 0.1.0."""
    upstreams = upstream.follow(job, view, run, tick).upstreams
    return upstream.Following(upstreams, [upstream.Wait(x.name, "") for x in upstreams if not x.is_new], [])


@pytest.mark.parametrize(
    ("module", "name", "fault", "finding"),
    [
        (triggers, "follow", _each_has_a_new_success, "mixes nights|is behind"),
        (runs, "_with_inherited_date", lambda observed, run: run, "has the date|the repair's date"),
        (runs, "lost_before", lambda observed, run: [], "skipped"),
    ],
)
def test_the_oracle_catches_the_earlier_rules(monkeypatch, module, name, fault, finding):
    monkeypatch.setattr(module, name, fault)
    with pytest.raises(AssertionError, match=finding):
        for seed in range(12):
            Nights(seed).live()
