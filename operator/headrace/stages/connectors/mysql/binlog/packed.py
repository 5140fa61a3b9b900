"""Decimals and times, as both a row and a JSON document store them."""

from functools import cache

_WORD_DIGITS = 9


def decimal_bytes(digits: int, scale: int) -> int:
    return sum(map(_word_bytes, [*_words(digits - scale), *_words(scale)]))


def decimal_text(data: bytes, digits: int, scale: int) -> str:
    """The first bit is set unless it is negative, in which case all the bits are inverted."""
    is_negative, sign = data[0] < 128, 1 << 8 * len(data) - 1
    packed, number = int.from_bytes(data) ^ (sign - 1 if is_negative else sign), 0
    for shift, mask, factor in _layout(digits, scale):
        number = number * factor + (packed >> shift & mask)
    text = f"{'-' * is_negative}{number:0{scale + 1}}"
    return f"{text[:-scale]}.{text[-scale:]}" if scale else text


def clock_text(packed: int, micros: int) -> str:
    return f"{packed >> 12:02}:{packed >> 6 & 63:02}:{packed & 63:02}.{micros:06}"


def datetime_text(packed: int, micros: int) -> str:
    year, month = divmod(packed >> 22 & 0x1FFFF, 13)
    return f"{year:04}-{month:02}-{packed >> 17 & 31:02} {clock_text(packed & 0x1FFFF, micros)}"


def _words(digits: int) -> list[int]:
    full, rest = divmod(digits, _WORD_DIGITS)
    return [_WORD_DIGITS] * full + [rest] * bool(rest)


def _word_bytes(digits: int) -> int:
    return 4 if digits == _WORD_DIGITS else (digits + 1) // 2


@cache
def _layout(digits: int, scale: int) -> list[tuple[int, int, int]]:
    """Of each word of digits, from the first: where its bits are, and by how much it shifts the earlier."""
    layout, shift = [], 8 * decimal_bytes(digits, scale)
    for width in (*reversed(_words(digits - scale)), *_words(scale)):
        bits = 8 * _word_bytes(width)
        shift -= bits
        layout.append((shift, (1 << bits) - 1, 10**width))
    return layout
