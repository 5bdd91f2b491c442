"""Maps each group of each series to its accumulator: the index under which its sums are kept."""

import heapq

import numpy as np
import pyarrow as pa

from rules.core.frame import Floats, Ints
from rules.model.statuses_and_incidents import OVERFLOW
from rules.sequential.group_evidence import NO_ACCUMULATOR
from rules.state import Columns, Composite, Records

SHARED = -1  # the owner of control groups


class Groups(Composite):
    """A group takes the lowest free slot of its owner, which is a series or SHARED.

    Once an owner has its maximum of groups, further ones are pooled in an overflow group.
    """

    def __init__(self, most: int, most_shared: int) -> None:
        self._most, self._most_shared = most, most_shared
        self.names = Records()
        # The column `seat` is the stored name of the slot.
        self.accumulators = Columns(owner=SHARED, seat=-1, seen=np.nan)
        self._by_owner: dict[int, dict[str, int]] = {}
        self._slots: dict[int, int] = {}
        self._free: list[int] = []
        self._table: Ints | None = None

    def assign(self, owners: Ints, codes: Ints, names: list[str], tick: Floats) -> Ints:
        """The accumulator of each row. `codes` gives each row's group as an index into `names`."""
        if not len(owners):
            return owners
        pairs = pa.array((owners + 1) * len(names) + codes).dictionary_encode()
        distinct = [divmod(pair, len(names)) for pair in pairs.dictionary.to_pylist()]
        added: list[tuple[int, int, int]] = []
        accumulators: Ints = np.array(
            [self._accumulator_of(owner - 1, names[code], added) for owner, code in distinct]
        )
        if added:
            new, owner, slot = np.array(added).T
            self.accumulators.reserve(new)
            self.accumulators["owner"][new], self.accumulators["seat"][new], self._table = owner, slot, None
        accumulators = accumulators.take(np.asarray(pairs.indices, np.int64))
        seen = self.accumulators["seen"].copy()
        np.fmax.at(seen, accumulators, tick)
        self.accumulators["seen"][:] = seen
        return accumulators

    def owners(self, accumulators: Ints) -> Ints:
        return self.accumulators["owner"][accumulators].astype(np.int64)

    def pool(self, owner: int) -> int:
        """The accumulator in which this owner's further groups are pooled; negative if there is none."""
        return self._by_owner.get(owner, {}).get(OVERFLOW, NO_ACCUMULATOR)

    def any_pooled(self) -> bool:
        return any(OVERFLOW in known for known in self._by_owner.values())

    def members(self, series: Ints) -> Ints:
        """Each series' accumulators, with a column for each slot."""
        if self._table is None:
            accumulators = np.flatnonzero(self.accumulators["owner"] >= 0)
            owner, slot = self.owners(accumulators), self.accumulators["seat"][accumulators].astype(np.int64)
            self._table = np.full((owner.max(initial=0) + 2, slot.max(initial=1) + 1), NO_ACCUMULATOR)
            self._table[owner, slot] = accumulators
        # The last row is empty, and stands for every series that has no groups yet.
        return self._table[np.minimum(series, len(self._table) - 1)]

    def release(self, accumulators: Ints) -> None:
        for accumulator, owner in zip(accumulators.tolist(), self.owners(accumulators).tolist(), strict=True):
            del self._by_owner[owner][self.names[accumulator]]
            heapq.heappush(self._free, accumulator)
        self.names.remove(accumulators.tolist())
        self.accumulators.clear(accumulators)
        self._table = None

    def components(self) -> dict[str, object]:
        return {"names": self.names, "lines": self.accumulators}

    def load(self, parts: dict[str, bytes]) -> None:
        super().load(parts)
        for accumulator, name in self.names.items():
            self._by_owner.setdefault(int(self.accumulators["owner"][accumulator]), {})[name] = accumulator
            self._slots[accumulator] = int(self.accumulators["seat"][accumulator])
        self._free = sorted(set(range(max(self.names, default=0))) - self.names.keys())

    def _accumulator_of(self, owner: int, name: str, added: list[tuple[int, int, int]]) -> int:
        """A new group's accumulator, owner and slot are appended to `added`, to be stored in one step."""
        known = self._by_owner.setdefault(owner, {})
        if name in known:
            return known[name]
        if len(known) - (OVERFLOW in known) >= (self._most_shared if owner == SHARED else self._most):
            name = OVERFLOW
        if name not in known:
            accumulator = heapq.heappop(self._free) if self._free else len(self.names)
            taken = {self._slots[other] for other in known.values()} if owner != SHARED else ()
            self._slots[accumulator] = next(slot for slot in range(len(known) + 1) if slot not in taken)
            self.names[accumulator], known[name] = name, accumulator
            added.append((accumulator, owner, self._slots[accumulator]))
        return known[name]
