"""Whether the pages of a search end at a cap, before the total that they state.

A total may be an estimate, may move, or may count what the caller cannot see. So it is believed only if each
page that states it has it above the number of records, and the pages end where a cap would end them.
"""

import re

from headrace.stages.connectors.http.pages.paging import TOTAL, Page, remarks

_ABOUT_PAGES = re.compile(r"_?(meta(_?data)?|pag(e|es|ing|ination|e_?info)|info|links)", re.IGNORECASE)
_ESTIMATE = re.compile(r"estimat|approx", re.IGNORECASE)
_ROUND = 100


class Totals:
    def __init__(self, records_path: str | None) -> None:
        self._records_path = records_path
        self._sizes: list[int] = []
        self._lowest: dict[str, int] = {}
        self._is_estimate = False

    def note(self, page: Page) -> None:
        if not page.records:
            return
        self._sizes.append(len(page.records))
        for path, name, value in remarks(page, self._records_path):
            self._is_estimate |= value is True and bool(_ESTIMATE.search(name))
            if isinstance(value, str) and value.isdecimal() and self._counts_records(path, name):
                self._lowest[path] = min(int(value), self._lowest.get(path, int(value)))

    def shortfall(self) -> str | None:
        """Asked after the last page."""
        sizes, count = self._sizes, sum(self._sizes)
        ends_at_cap = count % _ROUND == 0 or (len(sizes) > 1 and len(set(sizes)) == 1)
        if self._is_estimate or not ends_at_cap or min(self._lowest.values(), default=0) <= count:
            return None
        path, total = min(self._lowest.items())
        return f"its pages end after {count} records, but its '{path}' says that there are {total}"

    def _counts_records(self, path: str, name: str) -> bool:
        """Elasticsearch's is `hits.total.value`, and its `_shards.total` counts something else."""
        if path.endswith("total.value"):
            path, name = path.removesuffix(".value"), "total"
        holder = path.rpartition(".")[0]
        is_beside = not holder or (self._records_path or "").startswith(f"{holder}.")
        return bool(
            TOTAL.fullmatch(name) and (is_beside or _ABOUT_PAGES.fullmatch(holder.rpartition(".")[2]))
        )
