"""`http.fetch` with its default settings, against a bare asyncio loop with as many requests at once.

The service runs in this process, and answers each request for a ticket's comments after a delay.
"""

import argparse
import asyncio
import json
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import yaml
from aiohttp import web

from benchmarks.costs import RUNS, Cost, command, interleaved, measure, report
from headrace.stages.connectors.http.fetch.config import HttpFetch
from headrace.stages.messages.background import Background

_LOOP = """
import asyncio, json, pathlib, sys, aiohttp

async def main(url, source, target, concurrency):
    ids, answers = [json.loads(line)["id"] for line in open(source)], {}
    waiting = iter(ids)
    async def work():
        for id in waiting:
            async with session.get(f"{url}/tickets/{id}/comments") as response:
                answers[id] = (await response.json())["data"]
    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(work() for _ in range(int(concurrency))))
    lines = (json.dumps({"ticket_id": id, **each}) + "\\n" for id in ids for each in answers[id])
    pathlib.Path(target).mkdir()
    pathlib.Path(target, "all.jsonl").write_text("".join(lines))

asyncio.run(main(*sys.argv[1:]))
"""


def comments(ticket: int) -> list[dict[str, object]]:
    return [{"id": ticket * 10 + n, "body": f"comment {n} on ticket {ticket}"} for n in range(3)]


async def serve(delay: float) -> str:
    async def answer(request: web.Request) -> web.Response:
        await asyncio.sleep(delay)
        return web.json_response({"data": comments(int(request.match_info["id"]))})

    app = web.Application()
    app.router.add_get("/tickets/{id}/comments", answer)
    await (runner := web.AppRunner(app)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    return f"http://127.0.0.1:{runner.addresses[0][1]}"


def bare_loop(url: str, source: Path, target: Path) -> Cost:
    return measure("-c", _LOOP, url, source, target, HttpFetch.model_fields["concurrency"].default)


def engine(url: str, source: Path, target: Path) -> Cost:
    fetch = {"connection": "api", "path": "tickets/{id}/comments", "recordsPath": "data"}
    carry = [{"name": "ticket_id", "expr": "id"}]
    stages = [
        {"name": "tickets", "type": "files.read", "config": {"path": str(source)}},
        {"name": "comments", "type": "http.fetch", "inputs": ["tickets"], "config": fetch | {"carry": carry}},
        {"name": "out", "type": "files.write", "inputs": ["comments"], "config": {"path": str(target)}},
    ]
    specs = {"Connection": {"type": "http", "config": {"url": url}}, "Pipeline": {"stages": stages}}
    manifests = (
        {"apiVersion": "headrace.dev/v1", "kind": kind, "metadata": {"name": "api"}, "spec": spec}
        for kind, spec in specs.items()
    )
    (path := target.with_name("all.yaml")).write_text(yaml.safe_dump_all(manifests))
    return command("run", path, "--state", target.with_name("state"))


def checked(tickets: int, run: Callable[[Path], Cost]) -> Cost:
    with tempfile.TemporaryDirectory() as name:
        cost = run(target := Path(name, "out"))
        files = sorted(target.glob("[!._]*.jsonl"))
        found = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    if found != [{"ticket_id": n, **each} for n in range(tickets) for each in comments(n)]:
        sys.exit("the output is not each ticket's comments, in order")
    return cost


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tickets", type=int, default=10_000)
    parser.add_argument("--delay", type=float, default=0.02, help="In seconds.")
    parser.add_argument("--runs", type=int, default=RUNS)
    options = parser.parse_args()
    background = Background()
    url = background.run(serve(options.delay))
    with tempfile.TemporaryDirectory() as name:
        source = Path(name, "tickets.jsonl")
        source.write_text("".join(f'{{"id": {n}}}\n' for n in range(options.tickets)))
        contenders = {
            label: partial(checked, options.tickets, partial(run, url, source))
            for label, run in {"a bare asyncio loop": bare_loop, "Headrace": engine}.items()
        }
        report(interleaved(contenders, options.runs), f"{options.tickets:,} requests")
    background.close()


if __name__ == "__main__":
    main()
