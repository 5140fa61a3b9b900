"""librdkafka's settings for a Connection, and what its errors mean for the user."""

import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer

from headrace.api.backoff import backoffs
from headrace.api.errors import StageError
from headrace.api.model import seconds
from headrace.plugin.context import OpenConnection
from headrace.plugin.origin import StoppedError
from headrace.plugin.tls import client_context, system_authorities
from headrace.stages.connectors.kafka.config import Kafka

T = TypeVar("T")
Handle = TypeVar("Handle", Consumer, Producer)

_FIRST_WAIT_SECONDS = 1.0
_LONGEST_WAIT_SECONDS = 8.0
_CAUSES = {
    KafkaError._AUTHENTICATION: "the login was refused; check saslMechanism, username and password",
    KafkaError.TOPIC_AUTHORIZATION_FAILED: "access to the topic is denied",
    KafkaError.CLUSTER_AUTHORIZATION_FAILED: "access to the cluster is denied",
    KafkaError.UNKNOWN_TOPIC_OR_PART: "the topic does not exist",
    KafkaError._UNKNOWN_TOPIC: "the topic does not exist",
    KafkaError._SSL: "TLS failed; check tls, caCertificate and clientCertificate",
}
_SILENCE = (KafkaError._TRANSPORT, KafkaError._TIMED_OUT, KafkaError._MSG_TIMED_OUT, KafkaError._RESOLVE)


class Client:
    def __init__(self, connection: OpenConnection, stopping: threading.Event | None = None) -> None:
        assert isinstance(connection.config, Kafka)
        self._connection = connection
        self._config = connection.config
        self._stopping = stopping or threading.Event()
        self.timeout = seconds(self._config.timeout)
        # librdkafka retries on its own, and tells only a callback why it has to.
        self._refusal: KafkaError | None = None

    def open(self, kind: type[Handle], settings: dict[str, Any]) -> Handle:
        common = {
            "bootstrap.servers": ",".join(self._config.brokers),
            "client.id": "headrace",
            "socket.keepalive.enable": True,
            "enable.metrics.push": False,
            # Its log goes straight to stderr, and quotes what a broker says of a login.
            "log_level": 0,
            "error_cb": self._hear,
        }
        try:
            return kind(common | self._security() | settings)
        except KafkaException as error:
            raise self.failure("connect", error.args[0]) from None

    def ask(self, handle: Consumer | Producer, action: str, request: Callable[[float], T]) -> T:
        """Repeats a request until the brokers answer, refuse us, or have been silent for too long."""
        waits = backoffs(_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS)
        deadline, wait = time.monotonic() + self.timeout, min(next(waits), self.timeout)
        self._refusal = None
        while True:
            try:
                return request(wait)
            except KafkaException as error:
                handle.poll(0.1)
                if self._stopping.is_set():
                    raise StoppedError from None
                wait = min(next(waits), deadline - time.monotonic())
                if self._refusal or wait <= 0 or error.args[0].code() in _CAUSES:
                    raise self.failure(action, error.args[0]) from None

    def partitions(self, handle: Consumer | Producer, topic: str) -> list[int]:
        def request(wait: float) -> list[int]:
            found = handle.list_topics(topic, wait).topics[topic]
            if found.error:
                raise KafkaException(found.error)
            return sorted(found.partitions)

        return self.ask(handle, f"look up the topic '{topic}'", request)

    def topics(self) -> list[str]:
        with self.open(Producer, {}) as handle:
            found = self.ask(handle, "list the topics", lambda wait: handle.list_topics(timeout=wait))
        return sorted(name for name in found.topics if not name.startswith("__"))

    def failure(self, action: str, error: KafkaError) -> StageError:
        if error.code() in _SILENCE and self._refusal:
            error = self._refusal
        cause = _CAUSES.get(error.code(), f"Kafka reports {error.name().lstrip('_')}")
        if error.code() in _SILENCE:
            cause = f"no answer came within {self._config.timeout}; check brokers, tls and the login"
        if error.code() in (*_SILENCE, KafkaError._SSL):
            cause += self._config.tls_advice(self._connection.secrets)
        message = f"cannot {action} (Connection '{self._connection.name}'): {cause}"
        is_unreached = error.code() in (*_SILENCE, KafkaError._AUTHENTICATION, KafkaError._SSL)
        return StageError(message, reason="ConnectFailed" if is_unreached else "KafkaFailed", retryable=True)

    def _hear(self, error: KafkaError) -> None:
        if error.code() in (KafkaError._AUTHENTICATION, KafkaError._SSL):
            self._refusal = error

    def _security(self) -> dict[str, Any]:
        config, secret = self._config, self._connection.secret
        uses_tls = config.uses_tls(self._connection.secrets)
        protocol = "sasl_" * bool(config.sasl_mechanism) + ("ssl" if uses_tls else "plaintext")
        certificate = secret("clientCertificate")
        settings = {
            "security.protocol": protocol,
            "sasl.mechanism": config.sasl_mechanism,
            "sasl.username": config.username,
            "sasl.password": (secret("password") or "").rstrip("\r\n") or None,
            "ssl.ca.pem": config.ca_certificate,
            "ssl.ca.location": system_authorities() if uses_tls and not config.ca_certificate else None,
            "ssl.certificate.pem": certificate,
            "ssl.key.pem": secret("clientKey") or certificate,
            "enable.ssl.certificate.verification": config.verify_tls,
            "ssl.endpoint.identification.algorithm": "https" if config.verify_tls else "none",
        }
        if uses_tls:
            # Only to check the certificates: librdkafka's own complaint does not say which is wrong.
            client_context(config, secret)
        return {name: value for name, value in settings.items() if value is not None}
