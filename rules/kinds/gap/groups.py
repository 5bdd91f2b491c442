"""Which line of the ledger each group of each series is."""

import heapq

import numpy as np
import pyarrow as pa

from rules.core.frame import Floats, Ints
from rules.model.verdicts import OVERFLOW
from rules.sequential.group_test import NO_LINE
from rules.state import Columns, Parts, Records, dump_all, load_all

SHARED = -1  # the owner of control groups


class Groups:
    """A group takes its owner's lowest free seat. Past the most that an owner may have, they are pooled."""

    def __init__(self, most: int, most_shared: int) -> None:
        self._most, self._most_shared = most, most_shared
        self.names = Records()
        self.lines = Columns(owner=SHARED, seat=-1, seen=np.nan)
        self._by_owner: dict[int, dict[str, int]] = {}
        self._seats: dict[int, int] = {}
        self._free: list[int] = []
        self._table: Ints | None = None

    def assign(self, owners: Ints, codes: Ints, names: list[str], tick: Floats) -> Ints:
        """The line of each row, whose group is an index into `names`."""
        if not len(owners):
            return owners
        pairs = pa.array((owners + 1) * len(names) + codes).dictionary_encode()
        distinct = [divmod(pair, len(names)) for pair in pairs.dictionary.to_pylist()]
        added: list[tuple[int, int, int]] = []
        lines: Ints = np.array([self._line(owner - 1, names[code], added) for owner, code in distinct])
        if added:
            new, owner, seat = np.array(added).T
            self.lines.reserve(new)
            self.lines["owner"][new], self.lines["seat"][new], self._table = owner, seat, None
        lines = lines.take(np.asarray(pairs.indices, np.int64))
        seen = self.lines["seen"].copy()
        np.fmax.at(seen, lines, tick)
        self.lines["seen"][:] = seen
        return lines

    def owners(self, lines: Ints) -> Ints:
        return self.lines["owner"][lines].astype(np.int64)

    def pool(self, owner: int) -> int:
        """The line in which this owner's further groups are pooled, or NO_LINE."""
        return self._by_owner.get(owner, {}).get(OVERFLOW, NO_LINE)

    def any_pooled(self) -> bool:
        return any(OVERFLOW in known for known in self._by_owner.values())

    def members(self, series: Ints) -> Ints:
        """Each series' lines by seat."""
        if self._table is None:
            lines = np.flatnonzero(self.lines["owner"] >= 0)
            owner, seat = self.owners(lines), self.lines["seat"][lines].astype(np.int64)
            self._table = np.full((owner.max(initial=0) + 2, seat.max(initial=1) + 1), NO_LINE)
            self._table[owner, seat] = lines
        return self._table[np.minimum(series, len(self._table) - 1)]

    def release(self, lines: Ints) -> None:
        for line, owner in zip(lines.tolist(), self.owners(lines).tolist(), strict=True):
            del self._by_owner[owner][self.names[line]]
            heapq.heappush(self._free, line)
        self.names.remove(lines.tolist())
        self.lines.clear(lines)
        self._table = None

    def dump(self) -> Parts:
        return dump_all(names=self.names, lines=self.lines)

    def load(self, parts: dict[str, bytes]) -> None:
        load_all(parts, names=self.names, lines=self.lines)
        for line, name in self.names.items():
            self._by_owner.setdefault(int(self.lines["owner"][line]), {})[name] = line
            self._seats[line] = int(self.lines["seat"][line])
        self._free = [line for line in range(max(self.names, default=0)) if line not in self.names]

    def _line(self, owner: int, name: str, added: list[tuple[int, int, int]]) -> int:
        known = self._by_owner.setdefault(owner, {})
        if name in known:
            return known[name]
        if len(known) - (OVERFLOW in known) >= (self._most_shared if owner == SHARED else self._most):
            name = OVERFLOW
        if name not in known:
            line = heapq.heappop(self._free) if self._free else len(self.names)
            taken = {self._seats[other] for other in known.values()} if owner != SHARED else ()
            self._seats[line] = next(seat for seat in range(len(known) + 1) if seat not in taken)
            self.names[line], known[name] = name, line
            added.append((line, owner, self._seats[line]))
        return known[name]
