"""What the cache holds, and the topics under which each entry can be found."""

import marshal
import sys
from functools import cached_property, lru_cache

from pydantic import ValidationError

from headrace.api.kinds import parse
from headrace.api.model import Model
from headrace.api.resource import Key, Resource
from headrace.control.ports import Body, EngineObservation, key_of

# A question that a pass can ask: (kind, namespace, how, *arguments).
Topic = tuple[str, ...]


class Stored:
    """A resource as the store sent it, parsed when first needed."""

    def __init__(self, body: Body) -> None:
        metadata = body["metadata"]
        metadata.pop("managedFields", None)
        kind, namespace, name = key_of(body)
        self.key = Key(sys.intern(kind), sys.intern(namespace), name)
        self.uid: str = metadata["uid"]
        self.version = int(metadata["resourceVersion"])
        self.generation: int | None = metadata.get("generation")
        self.is_being_deleted = "deletionTimestamp" in metadata
        # Passes read what is parsed. As dicts, the rest would take several times the memory.
        self._packed = marshal.dumps(body)

    @property
    def body(self) -> Body:
        """A new copy each time."""
        body: Body = marshal.loads(self._packed)
        return body

    @cached_property
    def parsed(self) -> Resource | str:
        """The resource, or what is wrong with it."""
        try:
            return _slimmed(parse(self.body))
        except ValidationError:
            return _parse_without_status(self.body)
        except Exception as error:
            # This runs as news comes in, where one resource's fault would end the loop for all.
            return f"it cannot be read ({type(error).__name__})"


def _slimmed(resource: Resource) -> Resource:
    """Each model notes which fields were given in a set of its own, which takes more room than they do."""
    waiting: list[object] = [resource]
    while waiting:
        if isinstance(each := waiting.pop(), Model):
            object.__setattr__(each, "__pydantic_fields_set__", _shared(frozenset(each.model_fields_set)))
            waiting += vars(each).values()
        elif isinstance(each, list):
            waiting += each
    return resource


@lru_cache(maxsize=1024)
def _shared(names: frozenset[str]) -> set[str]:
    return set(names)


def _parse_without_status(body: Body) -> Resource | str:
    # No edit by a user can mend a status, so one that cannot be read is written anew.
    try:
        return parse({field: value for field, value in body.items() if field != "status"})
    except ValidationError as error:
        return "; ".join(
            ": ".join(filter(None, (".".join(map(str, e["loc"])), e["msg"]))) for e in error.errors()
        )


Entry = Stored | EngineObservation


def named(key: Key) -> Topic:
    return (key.kind, key.namespace, "name", key.name)


def every(kind: str, namespace: str) -> Topic:
    return (kind, namespace, "all")


def labelled(kind: str, namespace: str, label: str, value: str) -> Topic:
    return (kind, namespace, "label", label, value)


def referring(kind: str, to: Key) -> Topic:
    return (kind, to.namespace, "reference", to.kind, to.name)


def topics_of(entry: Entry) -> set[Topic]:
    kind, namespace, _ = entry.key
    if isinstance(entry, EngineObservation):
        return {referring(kind, Key("Job", namespace, entry.engine.job))}
    if isinstance(entry.parsed, str):
        labels, references = entry.body["metadata"].get("labels", {}), []
    else:
        labels, references = entry.parsed.metadata.labels, entry.parsed.references()
    return {
        named(entry.key),
        every(kind, namespace),
        *(labelled(kind, namespace, label, value) for label, value in labels.items()),
        *(referring(kind, Key(to, namespace, name)) for to, name in references),
    }
