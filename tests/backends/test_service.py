"""The Service of a Job that listens, on a real API server."""

import asyncio

from headrace.reconcile.job.launch import service_name
from tests.support.manifests import job, pipeline
from tests.support.replicas import Operator
from tests.support.waiting import eventually, until

HOOK = {"type": "http.listen", "config": {"anonymous": True}}


async def test_the_service_follows_the_ports_of_the_job(kube, kubernetes):
    def ports():
        service = kube.get("service", "headrace-job-hook")
        return service and [(each["protocol"], each["port"]) for each in service["spec"]["ports"]]

    async with Operator(kubernetes) as operator:
        kube.apply(pipeline(origin=HOOK), job("hook"))
        status = await until(lambda: operator.job("hook").get("status", {}).get("service"))
        assert status == {"name": "headrace-job-hook", "ports": [{"port": 8080, "protocol": "TCP"}]}
        service, [pod] = kube.get("service", status["name"]), kube.list("pods")
        assert ports() == [("TCP", 8080)]
        assert service["spec"]["selector"].items() <= pod["metadata"]["labels"].items()
        assert service["metadata"]["ownerReferences"] == pod["metadata"]["ownerReferences"]
        [engine] = pod["spec"]["containers"]
        assert engine["readinessProbe"]["tcpSocket"] == {"port": 8080}
        assert {"name": "HEADRACE_EXPOSED", "value": "true"} in engine["env"]

        kube.apply(
            pipeline(
                origin={"type": "socket.read", "config": {"port": 5514, "protocol": "UDP", "anonymous": True}}
            )
        )
        await asyncio.to_thread(eventually, lambda: ports() == [("UDP", 5514)])
        assert kube.get("service", status["name"])["spec"]["clusterIP"] == service["spec"]["clusterIP"]

        kube.apply(pipeline())
        await until(lambda: "service" not in operator.job("hook")["status"])
        assert ports() is None


async def test_names_that_a_service_cannot_have_stay_apart(kube, kubernetes):
    names = ["a.b", "a-b", "x" * 62 + "1", "x" * 62 + "2"]
    async with Operator(kubernetes) as operator:
        kube.apply(pipeline(origin=HOOK), *map(job, names))
        await until(lambda: all(operator.job(name).get("status", {}).get("service") for name in names))
    found = {each["metadata"]["name"]: [*each["spec"]["selector"].values()] for each in kube.list("services")}
    assert found == {service_name(name): [name] for name in names} and len(found) == 4
