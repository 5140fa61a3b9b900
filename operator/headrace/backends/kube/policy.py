"""What a podTemplate may give an engine. The operator creates the pod, so its author's rights are no bound.

It judges the finished pod and not the template, since a template can also take a default away.
"""

import posixpath
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from pydantic import Field

from headrace.api.model import Json, Model
from headrace.control.ports import Body, RefusedError

_PLAIN_VOLUMES = (
    *("configMap", "downwardAPI", "emptyDir", "ephemeral", "image", "persistentVolumeClaim"),
    *("projected", "secret"),
)
_HARMLESS_SECURITY = (
    *("runAsGroup", "fsGroup", "fsGroupChangePolicy", "supplementalGroups", "supplementalGroupsPolicy"),
    *("readOnlyRootFilesystem", "seLinuxChangePolicy"),
)
_CONFINED = ("RuntimeDefault", "Localhost")
_APPARMOR_ANNOTATION = "container.apparmor.security.beta.kubernetes.io/"
_CONTROL_PLANE = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")
_MOST_TOLD = 5

# What the pod asks for, and the policy's field that would allow it.
Excess = tuple[str, str]


class EnginePolicy(Model, extra="forbid"):
    """The chart's `enginePolicy`. In a list of names, * stands for anything."""

    service_accounts: list[str] = Field(default=[], description="As NAMESPACE/NAME, besides the Job's own.")
    images: list[str] = Field(default=["*"], description="Besides the operator's own.")
    host_paths: list[str] = Field(default=[], description="Folders of the node, with all below them.")
    volume_types: list[str] = Field(default=[], description="Besides those that stay in the namespace.")
    priority_classes: list[str] = Field(default=[], description="With which a pod may push others out.")
    runtime_classes: list[str] = Field(default=[], description="Besides the node's default.")
    host_namespaces: bool = Field(default=False, description="The node's network, ports, processes and IPC.")
    privileged: bool = Field(default=False, description="Root, capabilities, and leaving confinement.")
    any_node: bool = Field(default=False, description="Passing the scheduler by, and the control plane.")

    def enforce(self, pod: Body, own_account: str, own_image: str, subject: str = "podTemplate") -> None:
        spec = pod["spec"]
        excesses = [
            *self._accounts(spec, pod["metadata"]["namespace"], own_account),
            *self._images(spec, own_image),
            *self._volumes(spec),
            *self._classes(spec),
            *(() if self.host_namespaces else ((each, "hostNamespaces") for each in _of_the_host(spec))),
            *(() if self.privileged else ((each, "privileged") for each in _privileges(pod))),
            *(() if self.any_node else ((each, "anyNode") for each in _placements(spec))),
        ]
        if excesses:
            told = [f"{asked} (enginePolicy.{field})" for asked, field in excesses[:_MOST_TOLD]]
            more = f"; and {len(excesses) - len(told)} more" if len(excesses) > len(told) else ""
            raise RefusedError(f"the chart's policy does not allow this {subject}: {'; '.join(told)}{more}")

    def _accounts(self, spec: Body, namespace: str, own: str) -> Iterator[Excess]:
        account = account_of(spec)
        if account != own and not _is_listed(f"{namespace}/{account}", self.service_accounts):
            yield f"the ServiceAccount '{namespace}/{account}'", "serviceAccounts"

    def _images(self, spec: Body, own: str) -> Iterator[Excess]:
        mounted = (_map(each.get("image")).get("reference") for each in _maps(spec.get("volumes")))
        for image in (*(each.get("image") for each in _containers(spec)), *mounted):
            if image and image != own and not _is_listed(image, self.images):
                yield f"the image '{image}'", "images"

    def _volumes(self, spec: Body) -> Iterator[Excess]:
        for volume in _maps(spec.get("volumes")):
            for type_ in sorted(volume.keys() - {"name", *_PLAIN_VOLUMES}):
                if type_ == "hostPath":
                    path = posixpath.normpath(str(_map(volume[type_]).get("path")))
                    if not any(PurePosixPath(path).is_relative_to(each) for each in self.host_paths):
                        yield f"the host path '{path}'", "hostPaths"
                elif not _is_listed(type_, self.volume_types):
                    yield f"a volume of the type '{type_}'", "volumeTypes"

    def _classes(self, spec: Body) -> Iterator[Excess]:
        if (name := spec.get("priorityClassName")) and not _is_listed(name, self.priority_classes):
            yield f"the PriorityClass '{name}'", "priorityClasses"
        if (name := spec.get("runtimeClassName")) and not _is_listed(name, self.runtime_classes):
            yield f"the RuntimeClass '{name}'", "runtimeClasses"


def account_of(spec: Body) -> str:
    """As the API server decides it, which still honours the field's old name."""
    return str(spec.get("serviceAccountName") or spec.get("serviceAccount") or "default")


def _of_the_host(spec: Body) -> Iterator[str]:
    yield from (field for field in ("hostNetwork", "hostPID", "hostIPC") if spec.get(field))
    for container in _containers(spec):
        name = container.get("name")
        if any(port.get("hostPort") for port in _maps(container.get("ports"))):
            yield f"a hostPort in '{name}'"
        # The kubelet makes these requests, from the node's own network.
        probes = [container.get(f"{each}Probe") for each in ("liveness", "readiness", "startup")]
        handlers = _maps([*probes, *_map(container.get("lifecycle")).values()])
        if any(action.get("host") for each in handlers for action in _maps(list(each.values()))):
            yield f"a probe or hook in '{name}' that names a host"


def _privileges(pod: Body) -> Iterator[str]:
    shared = _map(pod["spec"].get("securityContext"))
    for container in _containers(pod["spec"]):
        own = _map(container.get("securityContext"))
        # A field that is null is not set, so the pod's value holds.
        effective = {
            field: value for each in (shared, own) for field, value in each.items() if value is not None
        }
        for field in sorted(
            {"runAsNonRoot", "seccompProfile", "capabilities", "allowPrivilegeEscalation", *effective}
        ):
            if demand := _unmet(field, effective.get(field)):
                yield f"securityContext.{field} of '{container.get('name')}', which must {demand}"
    for name, profile in _map(pod["metadata"].get("annotations")).items():
        if name.startswith(_APPARMOR_ANNOTATION) and profile == "unconfined":
            yield f"the annotation {name}"


def _unmet(field: str, value: Json) -> str | None:
    """What the `restricted` Pod Security level wants of a field and does not get. A new field is refused."""
    match field:
        case "runAsNonRoot":
            return None if value is True else "be true"
        case "runAsUser":
            return None if value != 0 else "not be 0"
        case "privileged" | "allowPrivilegeEscalation":
            return None if value is False else "be false"
        case "procMount":
            return None if value == "Default" else "be Default"
        case "seccompProfile" | "appArmorProfile":
            return None if _map(value).get("type") in _CONFINED else "be RuntimeDefault or Localhost"
        case "seLinuxOptions":
            return None if _map(value).keys() <= {"level"} else "set only a level"
        case "capabilities":
            dropped, added = _map(value).get("drop"), _map(value).get("add")
            is_met = (
                isinstance(dropped, list) and "ALL" in dropped and added in (None, [], ["NET_BIND_SERVICE"])
            )
            return None if is_met else "drop ALL, and add at most NET_BIND_SERVICE"
        case _:
            return None if field in _HARMLESS_SECURITY else "be left out"


def _placements(spec: Body) -> Iterator[str]:
    if spec.get("nodeName"):
        yield "nodeName"
    for toleration in _maps(spec.get("tolerations")):
        if not toleration.get("key"):
            yield "a toleration of every taint"
        elif toleration["key"] in _CONTROL_PLANE:
            yield "a toleration of the control plane"


def _containers(spec: Body) -> list[Body]:
    lists = ("containers", "initContainers", "ephemeralContainers")
    return [container for field in lists for container in _maps(spec.get(field))]


def _is_listed(name: Json, patterns: list[str]) -> bool:
    return any(fnmatchcase(str(name), pattern) for pattern in patterns)


# A value of another shape gives nothing: the API server refuses the pod, and names the field.
def _map(value: Json) -> Body:
    return value if isinstance(value, dict) else {}


def _maps(value: Json) -> list[Body]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []
