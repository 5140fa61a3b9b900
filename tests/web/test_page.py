"""The page in Chromium."""

import re
import shutil
import subprocess
from contextlib import contextmanager
from itertools import combinations

import pytest
from playwright.sync_api import expect

from headrace.control.ports import StoreError
from tests.support import ROOT
from tests.support.command import HEADRACE
from tests.support.git import Repository
from tests.support.waiting import eventually
from tests.web.estates import LAKE, MARKUP, Shop, counts, crowd
from tests.web.pages import MemoryStore, node, section, served, tab

pytestmark = pytest.mark.server("chromium")
BOXES = "nodes => nodes.map(each => [each.offsetLeft, each.offsetTop, each.offsetWidth, each.offsetHeight])"


@pytest.fixture
def store():
    return MemoryStore(Shop().break_b())


@pytest.fixture
def page(browser, store):
    with served(store) as url, tab(browser, url) as opened:
        yield opened


@contextmanager
def command(folder, *arguments):
    """Gives the URL that it prints."""
    log = folder / f"{arguments[0]}.log"
    with log.open("w") as file:
        process = subprocess.Popen([*HEADRACE, *arguments, "--port=0"], cwd=folder, stdout=file, stderr=file)
    try:
        yield eventually(lambda: re.search(r"http://127\.0\.0\.1:\d+/", log.read_text()))[0]
    finally:
        process.terminate()
    assert (process.wait(120), "Traceback" in log.read_text()) == (0, False)


def test_one_click_on_a_late_table_names_the_job_and_the_commit(browser, tmp_path):
    shop = {each.name: each.read_text() for each in (ROOT / "examples/shop").glob("*.yaml")}
    shop["fresh.yaml"] = (
        "{apiVersion: headrace.dev/v1, kind: DataSLA, metadata: {name: fresh},"
        " spec: {job: revenue, metric: Freshness, max: 1}}"
    )
    shutil.copytree(ROOT / "examples/shop/volumes/landing", tmp_path / "volumes/landing")
    repository = Repository.create(tmp_path / "config.git")
    repository.push(shop)
    with command(tmp_path, "up", repository.url, "--interval=1s") as url, tab(browser, url) as page:
        expect(node(page, "job/revenue")).to_contain_text("Succeeded")
        node(page, "job/clean-orders").click()
        expect(page.locator("[data-stage=live] .figures")).to_have_text("5 → 4")
        expect(page.locator(f'[data-edge="job/clean-orders {LAKE}/orders"]')).to_have_text("4 records")
        page.keyboard.press("Escape")

        strict = shop["clean-orders.yaml"].replace("[order_id]", "[order_id]\n      onError: Fail")
        again = f"{strict}  resetToken: again\n  retry: {{limit: 0}}\n"
        commit = repository.push({"clean-orders.yaml": again}, "Take no bad order")
        expect(node(page, "job/clean-orders")).to_contain_text("Failed")
        expect(node(page, f"{LAKE}/revenue")).to_contain_text("Late")

        node(page, f"{LAKE}/revenue").click()
        answer = ["Caused by clean-orders", "Take no bad order", commit[:8], "onError", "Fail"]
        expect(page.locator(".blame").locator(".cause, .subject, .hash, .place, ins")).to_contain_text(answer)
    with command(tmp_path, "ui", "--state", ".") as url, tab(browser, url) as page:
        expect(node(page, "job/clean-orders")).to_contain_text("Cause")


def test_the_graph_shows_a_breach_and_follows_the_rates_without_moving(page, store):
    rate = page.locator(f'[data-edge="job/a {LAKE}/one"]')
    expect(rate).to_have_text("39/s")
    flags = page.locator(".node").evaluate_all(
        "nodes => nodes.map(each => [each.dataset.id, each.querySelector('.flag')?.textContent])"
    )
    late = dict.fromkeys([f"{LAKE}/two", "job/c", f"{LAKE}/three"], "Late")
    assert {id_: flag for id_, flag in flags if flag} == {"job/b": "Cause", **late}

    start = node(page, "job/a").bounding_box()
    page.mouse.move(start["x"] + 20, start["y"] + 20)
    page.mouse.down()
    page.mouse.move(start["x"] + 80, start["y"] + 20, steps=3)
    page.mouse.up()
    assert (round(node(page, "job/a").bounding_box()["x"] - start["x"]), "/job/" in page.url) == (60, False)
    page.keyboard.press("+")
    place = node(page, "job/a").bounding_box()
    store.world.deliver("a", stages={"out0": counts(2000, 2000, rate=1234)})
    expect(rate).to_have_text("1.23K/s")
    assert node(page, "job/a").bounding_box() == place

    store.errors["Job"] = StoreError("no answer from the cluster")
    expect(page.get_by_role("status")).to_have_text("Not live: no answer from the cluster")
    expect(rate).to_be_visible()
    store.errors.clear()
    expect(page.get_by_role("status")).to_have_text("Live")


def test_every_panel_has_an_address_and_keeps_markup_as_text(page):
    base = page.url.partition("#")[0] + "#/default"
    shown = {
        "job/b?stage=keep": (".settings", f"status = '{MARKUP}'"),
        "job/b": ("[aria-label='Last error']", MARKUP),
        "job/a": ("[data-stage=out0]", "900 → 880 ✕ 20"),
        "system/volume%3A%2F%2Flake%2Ftwo": ("[data-column=total]", "quantity * price"),
        "sla/s": ("[aria-label=Agreement]", MARKUP),
        "pipeline/b": ("[aria-label=Versions]", f"Tighten {MARKUP}"),
        "topology/t": ("[aria-label=Versions]", "b v2"),
        "source/git": (".facts:not(dialog *)", "git@git.example.com:shop/config.git"),
        f"job/{MARKUP}": (".note", f"There is no Job '{MARKUP}'"),
    }
    for address, (selector, text) in shown.items():
        page.goto(f"{base}/{address}")
        expect(page.locator(selector)).to_contain_text(text)
        assert page.locator("main img").count() == 0

    page.goto(f"{base}/sla/s?topology=t")
    page.reload()
    link = f"https://git.example.com/shop/config/commit/{'2' * 40}"
    expect(page.get_by_role("link", name="2" * 8)).to_have_attribute("href", link)
    expect(page.locator(".node.job")).to_have_count(3)


def test_it_can_be_used_with_the_keyboard_alone(page):
    def press(*keys):
        for key in keys:
            page.keyboard.press(key)

    heading = page.locator(".panel h2")
    expect(page.locator(".node")).to_have_count(10)
    press("/", *"job fail", "Enter")
    expect(heading).to_have_text("b")
    press("i")
    expect(page.locator(".node")).to_have_count(7)
    two, b = (node(page, each).bounding_box() for each in (f"{LAKE}/two", "job/b"))
    press("g", "ArrowDown" if two["y"] > b["y"] + b["height"] else "ArrowRight", "Enter")
    expect(section(page, "Read by")).to_contain_text("stage in0")
    expect(heading).to_have_text("two")
    press("b")
    expect(heading).to_have_text("s")
    press("Escape")
    expect(heading).to_have_text("default")

    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    press("t")
    page.reload()
    expect(page.locator("body")).not_to_have_css("background-color", light)
    page.emulate_media(color_scheme="dark")
    press("t")
    expect(page.locator("body")).to_have_css("background-color", light)


def test_500_jobs_are_laid_out_apart_and_any_is_a_search_away(browser):
    with served(MemoryStore(crowd(496))) as url, tab(browser, url) as page:
        expect(page.locator(".node.job")).to_have_count(500)
        for one, other in combinations(page.locator(".node").evaluate_all(BOXES), 2):
            assert any(
                one[at] + one[at + 2] <= other[at] or other[at] + other[at + 2] <= one[at] for at in (0, 1)
            )
        section(page, "Jobs").get_by_text("492 more").click()
        expect(section(page, "Jobs").get_by_role("link")).to_have_count(500)
        page.keyboard.type("/job-321\n")
        expect(node(page, "job/job-321").locator("strong")).to_be_in_viewport()


def test_a_task_shows_what_it_runs_and_its_last_lines_and_no_counts(browser):
    shop = Shop()
    shop.apply("Job", "report", {"task": {"image": "tool:1", "command": ["echo", MARKUP]}, "timeout": "2h"})
    shop.settle()
    shop.fail("report", reason="TaskFailed", message="no such table", retryable=False)
    with served(MemoryStore(shop)) as url, tab(browser, url) as page:
        node(page, "job/report").click()
        expect(section(page, "About").locator("dd")).to_contain_text(["tool:1", f"echo '{MARKUP}'", "2h"])
        expect(section(page, "Last error")).to_contain_text("no such table")
        expect(section(page, "Recent runs").locator("th")).to_have_text(["Run", "Started", "Took"])
        expect(page.locator(".totals")).to_have_count(0)
