"""Notices rows that commit below the cursor's floor, by counting the newest rows there at every read."""

from collections.abc import Callable
from typing import Any

import sqlalchemy as sa
from xxhash import xxh3_64_hexdigest

from connectors.sql.cursor import from_text

WATCHED = 50_000
"""At least this many rows below the floor are counted, and at most twice as many."""

Select = Callable[[Any, Callable[[Any, Any], Any]], Any]
"""Runs the query from a cursor value on, as changed by a function of the statement and its cursor column."""


class LateRows:
    """`_rows` rows had a cursor from `_low` up to `_high` at the last read. An edited query starts afresh."""

    def __init__(self, saved: Any, query: str, floor: Any) -> None:
        self._query = xxh3_64_hexdigest(query.encode())
        self._low, self._high, self._rows = floor, None, 0
        if saved and saved["query"] == self._query:
            self._low, self._high = (edge and from_text(*edge) for edge in saved["range"])
            self._rows = saved["rows"]

    def count(self, select: Select, floor: Any) -> int:
        """How many rows have appeared in the range since the last call. It then extends to `floor`."""
        if floor is None:
            return 0
        before, high = self._rows, self._high
        self._rows, in_old_range = self._counts(select, floor, floor if high is None else high)
        self._high = floor
        if self._rows > 2 * WATCHED:
            newest = select(
                self._low,
                lambda q, c: (
                    q.with_only_columns(c)
                    .where(c < sa.literal(floor))
                    .order_by(c.desc())
                    .offset(WATCHED)
                    .limit(1)
                ),
            )
            if (low := newest.scalar()) is not None:
                self._low = low
                self._rows, _ = self._counts(select, floor, floor)
        return 0 if high is None else max(in_old_range - before, 0)

    def saved(self) -> dict[str, Any]:
        edges = [None if one is None else [type(one).__name__, str(one)] for one in (self._low, self._high)]
        return {"query": self._query, "range": edges, "rows": self._rows}

    def _counts(self, select: Select, high: Any, inner: Any) -> tuple[int, int]:
        """The rows below `high`, and those of them below `inner`."""

        def shape(query: Any, column: Any) -> Any:
            below = sa.func.count(sa.case((column < sa.literal(inner), 1)))
            return query.with_only_columns(sa.func.count(), below).where(column < sa.literal(high))

        whole, part = select(self._low, shape).one()
        return whole, part
