"""Gives an engine's pod the port that the chart's PodMonitor scrapes."""

from headrace.api.job import ENGINE_CONTAINER
from headrace.api.plan import METRICS_VARIABLE
from headrace.control.ports import Body

METRICS_PORT = {"name": "engine-metrics", "containerPort": 17118}


def with_metrics_port(pod: Body) -> Body:
    """Not if the podTemplate sets the variable itself, or puts the pod on its node's network."""
    spec = pod["spec"]
    containers = [
        _scraped(each) if each.get("name") == ENGINE_CONTAINER else each for each in spec["containers"]
    ]
    return pod if spec.get("hostNetwork") else {**pod, "spec": {**spec, "containers": containers}}


def _scraped(container: Body) -> Body:
    env, ports = container.get("env", []), container.get("ports", [])
    if not isinstance(ports, list) or any(each.get("name") == METRICS_VARIABLE for each in env):
        return container
    variable = {"name": METRICS_VARIABLE, "value": f":{METRICS_PORT['containerPort']}"}
    return {**container, "env": [*env, variable], "ports": [*ports, METRICS_PORT]}
