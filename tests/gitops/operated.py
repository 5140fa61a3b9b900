"""A namespace that follows a repository, under two replicas of the real operator."""

import json
import shlex
import urllib.error
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass

from tests.support.cluster import CommandError
from tests.support.git import Repository
from tests.support.manifests import condition, resource
from tests.support.namespace import Namespace
from tests.support.replicas import Replica
from tests.support.servers import free_port
from tests.support.waiting import eventually


class WebhookReplica(Replica):
    """It watches every namespace."""

    def __init__(self, home, log):
        self.webhook_port = free_port()
        super().__init__(home, log, f"--webhook-port={self.webhook_port}")

    def notify(self, path, payload, headers):
        request = urllib.request.Request(f"http://127.0.0.1:{self.webhook_port}{path}", payload, headers)
        try:
            with urllib.request.urlopen(request) as answer:
                return answer.status
        except urllib.error.HTTPError as error:
            return error.code


@dataclass(frozen=True)
class Following:
    kube: Namespace
    repository: Repository
    name: str = "source"

    def start(self, **spec):
        spec = {"url": self.repository.url, "secretRef": {"name": "git"}, "interval": "1s", **spec}
        self.kube.apply(resource("GitSource", self.name, **spec))

    def deploy(self, files, message="Change the manifests", **spec):
        """Pushes, starts to follow if it does not yet, and waits until the commit is applied."""
        commit = self.repository.push(files, message)
        if spec or not self.kube.get("hgit", self.name):
            self.start(**spec)
        self.wait_for("Applied", commit)
        return commit

    def status(self):
        return self.kube.get("hgit", self.name)["status"]

    def wait_for(self, reason, commit=None):
        """Returns the message of the Ready condition."""

        def check():
            body = self.kube.get("hgit", self.name)
            assert body["status"]["observedGeneration"] == body["metadata"]["generation"]
            assert commit in (None, body["status"].get("attemptedCommit"))
            ready = condition(body, "Ready")
            assert ready["reason"] == reason, ready
            return ready["message"]

        return eventually(check)

    def do_as_told(self, message):
        self.kube.cluster.run(*shlex.split(message[message.index("kubectl annotate") :]))

    def objects(self, kinds="hconn,hpipe,hjob"):
        return {f"{each['kind']}/{each['metadata']['name']}": each for each in self.kube.list(kinds)}

    def identities(self, kinds="hconn,hpipe,hjob"):
        fields = ("uid", "generation", "labels", "annotations")
        return {name: [*map(each["metadata"].get, fields)] for name, each in self.objects(kinds).items()}

    def events(self, reason):
        return [each["message"] for each in self.kube.list("events") if each["reason"] == reason]

    @contextmanager
    def refusing(self, operation, name, probe):
        """An admission policy refuses this operation on the Connection. `probe` tries it as a dry run."""
        rule = {"apiGroups": ["headrace.dev"], "apiVersions": ["v1"], "resources": ["connections"]}
        passes = f"request.namespace != '{self.kube.name}' || request.name != '{name}'"
        policy = {
            "matchConstraints": {"resourceRules": [rule | {"operations": [operation]}]},
            "validations": [{"expression": passes, "message": "not today"}],
        }
        binding = {"policyName": self.kube.name, "validationActions": ["Deny"]}
        common = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": self.kube.name}}
        items = [
            common | {"kind": "ValidatingAdmissionPolicy", "spec": policy},
            common | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding},
        ]
        self.kube.apply(*items)
        eventually(lambda: self._is_refused(operation, probe))
        yield
        self.kube.kubectl("delete", "-f", "-", stdin="\n".join(map(json.dumps, items)))

    def _is_refused(self, operation, probe):
        try:
            self.kube.kubectl(operation.lower(), "--dry-run=server", "-f", "-", stdin=json.dumps(probe))
        except CommandError as error:
            return "not today" in str(error)
        return False
