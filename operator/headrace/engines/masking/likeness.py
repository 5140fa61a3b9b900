"""Whether a new field may be a hidden one under another name, going by how it sounds and looks."""

import re
from collections.abc import Collection, Iterable

# The look of a value is its kind and the magnitude of its length. That is stored, so it must tell no more.
ADDRESS = "address"
# Beside its look, for a value that is written as phone and card numbers are.
LONG_NUMBER = "long-number"
_DATE = "date"
_SHORTEST_PART = 4
_ADDRESS = re.compile(r"[^\s@]+@[^\s@]+")
_LONG_NUMBER = re.compile(r"\+?(?:[ ()-]{0,2}\d){9,19}")
_DAY = re.compile(r"(?:\d{4}-\d\d-\d\d|\d\d?[./]\d\d?[./]\d{4})(?:[T ]\d\d?:[-+:.\dZ ]+)?")


def looks_of(values: Iterable[object]) -> set[str]:
    """True and false have none, since they can hold nothing that was hidden."""
    texts = (str(each) for each in values if not isinstance(each, bool))
    return set(map(_look, texts))


def look_alike(new: Iterable[str], hidden: Collection[str]) -> bool:
    # A date may come back as digits alone.
    looks = {*hidden, _look("19700101")} if _DATE in hidden else hidden
    return any(near in looks for each in new for near in _near(each))


def sound_alike(one: str, other: str) -> bool:
    """As `email` and `E-Mail` or `email_address` do, and `ip` and `client_ip`, but not `ip` and `zip`."""
    short, long = sorted((one, other), key=lambda name: len("".join(_words(name))))
    part, words = "".join(_words(short)), _words(long)
    return part in words or (len(part) >= _SHORTEST_PART and part in "".join(words))


def is_respelling(one: str, other: str) -> bool:
    """As `E-Mail` and `mail` are of `email`, but not `email_status`."""
    lengths = [len("".join(_words(name))) for name in (one, other)]
    return abs(lengths[0] - lengths[1]) <= 1 and sound_alike(one, other)


def are_addresses(values: Collection[object]) -> bool:
    return bool(values) and all(isinstance(each, str) and _ADDRESS.fullmatch(each) for each in values)


def are_long_numbers(values: Collection[object]) -> bool:
    return bool(values) and all(_LONG_NUMBER.fullmatch(str(each)) for each in values)


def has_long_number(values: Iterable[object]) -> bool:
    return any(_LONG_NUMBER.search(str(each)) for each in values)


def _look(text: str) -> str:
    if "@" in text:
        return ADDRESS
    return _DATE if _DAY.fullmatch(text) else f"{_kind(text)} {len(text).bit_length()}"


def _kind(text: str) -> str:
    if not re.search(r"[^\W\d_]", text):
        return "number"
    return "code" if re.search(r"\d", text) else "words"


def _near(look: str) -> list[str]:
    kind, _, size = look.partition(" ")
    return [f"{kind} {int(size) + step}" for step in (-1, 0, 1)] if size else [look]


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
