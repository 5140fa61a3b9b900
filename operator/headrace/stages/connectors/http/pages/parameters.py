"""Where a page's or the cursor's parameter goes in a request's body."""

from headrace.api.model import Json
from headrace.stages.connectors.http import graphql


def with_parameter(body: dict[str, Json], name: str, value: Json) -> dict[str, Json]:
    """Raises ValueError if the name is a path that the body has no place for."""
    query = graphql.query_in(body)
    path = f"variables.{name}" if query and graphql.declares(query, name.partition(".")[0]) else name
    try:
        placed: dict[str, Json] = _placed(body, path, value, creates=path.startswith("variables."))
    except LookupError as error:
        raise ValueError(
            f"the parameter '{name}' leads nowhere, since body has no object or array with a place for "
            f"'{error.args[0]}'. Add that to body. If the dots are part of one key, write that key in body"
        ) from None
    return placed


def _placed(holder: Json, path: str, value: Json, *, creates: bool) -> Json:
    """Only among GraphQL's variables are the objects on the way created."""
    head, dot, rest = path.partition(".")
    if isinstance(holder, list) and head.isdecimal() and (at := int(head)) < len(holder):
        item = _placed(holder[at], rest, value, creates=creates) if dot else value
        return [*holder[:at], item, *holder[at + 1 :]]
    holder = {} if holder is None and creates and not head.isdecimal() else holder
    if not isinstance(holder, dict):
        raise LookupError(path)
    if not dot or path in holder:
        return holder | {path: value}
    if head not in holder and not creates:
        raise LookupError(path)
    return holder | {head: _placed(holder.get(head), rest, value, creates=creates)}
