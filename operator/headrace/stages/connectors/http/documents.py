"""Finds the records in the body of a request or an answer. Raises ValueError, which quotes no value."""

from typing import Any

from headrace.stages.formats.json import values as json_values

_LINE_END = b"\r\n"


def as_utf8(body: bytes, charset: str | None) -> bytes:
    """Bytes that are not valid UTF-8 are left for the decoder, which can refuse them a record at a time."""
    if charset is None or charset.lower().replace("-", "") == "utf8":
        return body
    try:
        return body.decode(charset).encode()
    except (LookupError, ValueError):
        raise ValueError("not in the character set that its Content-Type names") from None


def split_text(body: bytes, format_: str, charset: str | None) -> list[bytes]:
    """The whole body if it is raw, and otherwise its lines."""
    if format_ == "raw":
        return [body] if body else []
    return [line for each in as_utf8(body, charset).split(b"\n") if (line := each.rstrip(_LINE_END))]


def load(body: bytes, charset: str | None) -> Any:
    """One JSON value. JSON Lines are read as an array, and so is an empty body."""
    try:
        text = as_utf8(body, charset).decode()
    except UnicodeDecodeError:
        raise ValueError("not UTF-8") from None
    try:
        return json_values.loads(text)
    except ValueError as error:
        try:
            return [json_values.loads(line) for line in text.split("\n") if line.strip()]
        except ValueError:
            raise error from None


def find(value: Any, path: str) -> Any:
    """What lies at a path such as `data.items`, where a key may hold dots itself. Raises KeyError."""
    if isinstance(value, dict):
        if path in value:
            return value[path]
        for key in value:
            if path.startswith(f"{key}."):
                return find(value[key], path[len(key) + 1 :])
    raise KeyError(path)


def find_or_none(value: Any, path: str) -> Any:
    try:
        return find(value, path)
    except KeyError:
        return None


def has_scalar(value: Any, path: str) -> bool:
    """Whether a text, a number or null lies there."""
    try:
        return isinstance(find(value, path), str | None)
    except KeyError:
        return False


def without_records(document: Any, path: str | None) -> str:
    """The rest of an answer, as JSON."""
    if not isinstance(document, dict):
        return ""
    hidden = (path, (path or "").partition(".")[0])
    return json_values.json_text({name: each for name, each in document.items() if name not in hidden})


def records_in(document: Any, path: str | None) -> list[Any]:
    try:
        found = find(document, path) if path and document != [] else document
    except KeyError:
        raise ValueError(f"JSON without the recordsPath '{path}'") from None
    return found if isinstance(found, list) else [] if found is None else [found]
