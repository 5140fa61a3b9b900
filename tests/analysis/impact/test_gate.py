"""A Job does not move to a version that breaks another. The real reconcilers, in virtual time."""

from itertools import permutations

import pytest

from headrace.api.job import Job
from tests.analysis.impact.builders import ALLOW, chain, compute, read, rename, stage, where, write
from tests.analysis.impact.shop import reader, writer
from tests.reconcile.world import World


def test_it_keeps_running_its_version_until_the_annotation_names_the_change(shop):
    (engine,) = shop.live("a")
    shop.deploy("a", writer("amount"), {ALLOW: "a:drop:other"})
    assert shop.live("a") == [engine]
    assert shop.ready("a") == ("Stalled", "BreakingChange")
    assert shop.told("BreakingChange") == [shop.message("a")]
    assert shop.message("a") == (
        "it stays on version 1, because with version 2 a no longer writes 'total' to volume://lake/orders "
        "(it is now 'amount'): b (stage s1) uses 'total'. Change those too, or annotate the Pipeline or Job "
        'with headrace.dev/allow-breaking: "a:drop:total"'
    )
    shop.fail("a")
    shop.advance(seconds=5)
    assert shop.versions() == {"a": 1, "b": 1}
    shop.edit("a", annotations={ALLOW: "a:drop:total"})
    shop.come_to_rest()
    shop.edit("a", annotations={})
    shop.come_to_rest()
    assert shop.versions() == {"a": 2, "b": 1}


@pytest.mark.parametrize("order", list(permutations("abc")))
def test_writers_and_readers_that_change_together_move_in_any_order(shop, order):
    shop.deploy("c", reader("total", "report", to="end"))
    new = {"a": writer("amount"), "b": reader("amount"), "c": reader("amount", "report", to="end")}
    for name in order:
        assert shop.versions()["a"] == 1
        shop.deploy(name, new[name])
    assert shop.versions() == {"a": 2, "b": 2, "c": 2}


def test_a_layout_that_a_reader_cannot_follow_holds_the_writer_back(shop):
    shop.deploy("c", reader("total", "orders/*.parquet", to="end"))
    shop.deploy(
        "a", chain(read("raw", follow=True), compute(total="price * 2"), write("orders", partitionBy=["day"]))
    )
    assert shop.versions() == {"a": 1, "b": 1, "c": 1}


def test_a_reader_of_earlier_files_stays_with_its_writer_until_it_takes_both_names(shop):
    def report(column, **spec):
        return chain(
            read("orders", read="All"), where(f"{column} > 0"), write("report", mode="Replace"), **spec
        )

    shop.deploy("b", report("total"))
    shop.deploy("a", writer("amount"))
    shop.deploy("b", report("amount"))
    assert shop.versions() == {"a": 1, "b": 2}
    shop.deploy("b", report("coalesce(amount, total)", optionalFields=["amount", "total"]))
    assert shop.versions() == {"a": 2, "b": 4}


def test_a_reader_that_cannot_take_its_own_change_mends_nothing(shop):
    shop.deploy("c", reader("id", "report", to="end"))
    shop.deploy("b", reader("amount", "orders", stage("select", drop=["id"])))
    shop.deploy("a", writer("amount"))
    assert shop.versions() == {"a": 1, "b": 1, "c": 1}
    shop.deploy("b", reader("amount") | {"parameters": [{"name": "unset"}]})
    assert shop.versions() == {"a": 1, "b": 1, "c": 1}
    shop.deploy("b", reader("amount"))
    assert shop.versions() == {"a": 2, "b": 4, "c": 1}


def test_a_pinned_reader_holds_its_writer_and_a_deleted_one_does_not(shop):
    shop.edit("b", pipeline={"name": "b", "version": 1})
    shop.deploy("b", reader("amount"))
    shop.deploy("a", writer("amount"))
    assert shop.versions() == {"a": 1, "b": 1}
    shop.delete("Job", "b")
    shop.come_to_rest()
    assert shop.versions() == {"a": 2}


@pytest.mark.parametrize("by_pin", [True, False])
def test_a_rollback_is_never_blocked(shop, by_pin):
    shop.deploy("b", reader("amount"))
    shop.deploy("a", writer("amount"))
    if by_pin:
        shop.edit("a", pipeline={"name": "a", "version": 1})
    shop.deploy("a", writer("amount" if by_pin else "total"))
    assert shop.versions() == {"a": 1 if by_pin else 3, "b": 2}


def test_applying_a_blocked_change_again_is_no_rollback(shop):
    for column in ("amount", "total", "amount"):
        shop.deploy("a", writer(column))
    assert (shop.status("a").version, shop.ready("a")) == (3, ("Stalled", "BreakingChange"))


def test_a_first_start_is_never_blocked(shop):
    shop.deploy("late", writer("amount", stage("select", drop=["total"])))
    assert shop.versions() == {"a": 1, "b": 1, "late": 1}


def test_giving_a_job_another_pipeline_is_judged_too(shop):
    shop.deploy("a", writer("total", where("true")))
    shop.apply("Pipeline", "other", writer("total", rename("total", "amount")))
    shop.edit("a", pipeline={"name": "other"})
    shop.come_to_rest()
    assert (shop.versions()["a"], shop.ready("a")) == (2, ("Stalled", "BreakingChange"))


def test_a_dataset_may_lose_one_of_two_writers_but_not_both(shop):
    elsewhere = chain(read("raw", follow=True), write("elsewhere"))
    shop.deploy("twin", writer("total"))
    shop.deploy("a", elsewhere)
    shop.deploy("twin", elsewhere)
    assert shop.versions() == {"a": 2, "b": 1, "twin": 1}
    assert "twin:stop:lake/orders" in shop.message("twin")


def test_no_other_job_is_looked_at_unless_what_is_written_changes(shop, monkeypatch):
    def pass_looks_at_all_jobs():
        kinds = []
        with monkeypatch.context() as patch:
            patch.setattr(shop, "all", lambda kind: kinds.append(kind) or World.all(shop, kind))
            shop.reconcile("Job", "a")
        return Job in kinds

    def publish(spec):
        shop.apply("Pipeline", "a", spec)
        shop.reconcile("Pipeline", "a")

    assert not pass_looks_at_all_jobs()
    publish(writer("total", where("price > 0")))
    assert not pass_looks_at_all_jobs()
    publish(writer("total", compute(more="1")))
    assert pass_looks_at_all_jobs()
    assert not pass_looks_at_all_jobs()
