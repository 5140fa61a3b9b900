"""Finds different rows that share a key, of which an upsert would keep only one."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from headrace.api.errors import StageError

# By the type that is cast to. MySQL has had no md5 since 9.6.
_DIGESTS = {"BINARY": "sha2({}, 256)"}


def duplicate_queries(
    quote: Callable[[str], str], text: str, rows: str, where: str, keys: Sequence[str], columns: Iterable[str]
) -> Iterator[str]:
    """There are such rows if both queries give one. The first is cheaper. `text` is the type to cast to."""
    listed = ", ".join(map(quote, keys))
    keyed = " AND ".join([where, *(f"{quote(key)} IS NOT NULL" for key in keys)])
    repeated = f"GROUP BY {listed} HAVING count(*) > 1"
    yield f"SELECT 1 AS hr_found FROM {rows} WHERE {keyed} {repeated}"
    # Some types have no equality, and some text is equal in any case.
    digest = _DIGESTS.get(text, "md5({})")
    hashes = (digest.format(f"CAST({quote(name)} AS {text})") for name in columns)
    values = (f", {each} AS hr_{place}" for place, each in enumerate(hashes))
    distinct = f"SELECT DISTINCT {listed}{''.join(values)} FROM {rows} WHERE {keyed}"
    yield f"SELECT 1 AS hr_found FROM ({distinct}) d {repeated}"


def not_unique(what: str, keys: Sequence[str], *, may_upsert: bool = True) -> StageError:
    upsert = ". If the last row for a key is to win, give the destination these keys and mode: Upsert"
    return StageError(
        f"different rows of {what} have the same key ({', '.join(keys)}), so only one of them would be "
        f"kept. List in keys all the columns that tell rows apart{upsert * may_upsert}",
        reason="KeyNotUnique",
    )
