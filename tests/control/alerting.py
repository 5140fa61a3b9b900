"""An operator whose DataSLA is breached, and whose alerts go to a URL."""

import asyncio
from contextlib import asynccontextmanager, closing

from headrace.api.resource import Key
from headrace.backends.embedded.database import Database
from headrace.backends.embedded.launcher import ProcessLauncher
from headrace.backends.embedded.store import SqliteStore
from headrace.control.loop.controller import Controller, Settings
from headrace.reconcile.kinds import RECONCILERS
from tests.support.manifests import resource
from tests.support.site import job

SLA = Key("DataSLA", "default", "fresh")
TEXT = '<!channel> & "quotes" <http://x|y>\n${run.id} {{ x }} *é*'
SECRET_PATH = "/services/T0PSECRET"


class Operator:
    """Its one Job lacks its Pipeline, and so never delivers."""

    def __init__(self, folder, url, path=SECRET_PATH):
        self._folder, self._url = folder, url + path

    @asynccontextmanager
    async def running(self, *allowed_hosts):
        with (
            closing(Database(self._folder)) as database,
            closing(ProcessLauncher(database, self._folder, self._folder)) as launcher,
        ):
            launcher.supply({("default", "hook"): {"url": f"{self._url}\n".encode()}}, {})
            self.database, self.store = database, SqliteStore(database)
            self.controller = Controller(
                self.store, launcher, RECONCILERS, Settings(allowed_hosts=allowed_hosts)
            )
            task = asyncio.create_task(self.controller.run())
            try:
                yield self
            finally:
                task.cancel()
                await asyncio.wait([task])

    async def breach(self, **recipient):
        notify = [{"connection": "hook", **recipient}]
        for body in (
            resource("Connection", "hook", type="http", secrets={"url": {"name": "hook", "key": "url"}}),
            job("late", "missing"),
            resource(
                "DataSLA", "fresh", job="late", metric="Freshness", max=0, alertText=TEXT, notify=notify
            ),
        ):
            await self.store.apply(body | {"metadata": body["metadata"] | {"namespace": "default"}})

    async def end_breach(self):
        await self.store.patch(SLA, {"spec": {"max": 3600}})

    async def delete(self, *keys):
        for key in keys:
            await self.store.delete(key, (await self.store.get(key))["metadata"]["uid"])

    async def deliveries(self, holds):
        async with asyncio.timeout(60):
            while True:
                alerts = (await self.store.get(SLA)).get("status", {}).get("alerts", [])
                if (found := [each["deliveries"][0] for each in alerts]) and holds(found):
                    return found
                await asyncio.sleep(0.05)

    async def delivered(self, count):
        return await self.deliveries(lambda all_: [each["state"] for each in all_] == ["Delivered"] * count)
