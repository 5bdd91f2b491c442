"""Makes and saves the bins of all of a constraint's fields. Its slices and their baselines share them."""

import numpy as np

from rules.core.frame import Floats, Frame, Ints, numbers
from rules.kinds.drift.bins import Bins, BoolBins, CategoryBins, Codes, NumberBins
from rules.kinds.drift.count_history import BinnedRows
from rules.model.evidence import Rows
from rules.spec.source_schema import Field
from rules.state import Parts, check_names, pack, pack_json, unpack, unpack_json

FIRST_EVENTS = 1000
"""Without a reference, the bins of numbers are made from this many of the constraint's first events."""
_NAMING_ROWS = 50_000  # the rows of a reference from which categories get their bins


class FieldBins:
    def __init__(self, fields: dict[str, Field]) -> None:
        self._fields = fields
        self._numbers = [name for name, field in fields.items() if field.type == "number"]
        self._categories = {
            name: BoolBins() if field.type == "bool" else CategoryBins([], [])
            for name, field in fields.items()
            if field.type != "number"
        }
        self._edges: dict[str, NumberBins] = {}
        # The rows that wait for the bins: their slot, time, tick and sign, and then a row for each field.
        self._waiting = np.empty((4 + len(fields), 0))
        self._saved = self._size()

    @property
    def ready(self) -> bool:
        return len(self._edges) == len(self._numbers)

    @property
    def bins(self) -> list[Bins]:
        return [self._edges.get(name) or self._categories[name] for name in self._fields]

    def offsets(self) -> Ints:
        """The first column of each field's bins, and then the number of columns."""
        return np.cumsum([0, *(bins.width for bins in self.bins)])

    def learn(self, reference: Frame) -> None:
        """Make the bins from a reference, unless they exist."""
        if not self.ready:
            self._edges = {name: NumberBins.of(numbers(reference, name), False) for name in self._numbers}
        # In a random order the common categories come first, however the reference is sorted.
        order = np.random.default_rng(0).permutation(len(reference))[:_NAMING_ROWS]
        for name in self._categories:
            self._codes(reference.select([name]).take(order), name)

    def codes(self, frame: Frame) -> Codes:
        """Each row's bins, by field and row."""
        return np.stack([self._codes(frame, name) for name in self._fields])

    def binned(self, rows: Rows, slot: Ints) -> BinnedRows | None:
        """The rows in their bins. While there are too few to make the bins from, they are held back."""
        if self.ready:
            return BinnedRows(slot, rows.time, rows.tick, rows.sign, self.codes(rows.frame))
        values = [
            numbers(rows.frame, name) if name in self._numbers else self._codes(rows.frame, name)
            for name in self._fields
        ]
        self._waiting = np.hstack([self._waiting, [slot, rows.time, rows.tick, rows.sign, *values]])
        return self.release() if self._waiting.shape[1] >= FIRST_EVENTS else None

    def release(self) -> BinnedRows | None:
        """Make the bins from the rows that were held back, if there are any, and return those."""
        (slot, time, tick, sign, *values), self._waiting = self._waiting, self._waiting[:, :0].copy()
        if not len(slot):
            return None
        columns = dict(zip(self._fields, values, strict=True))
        self._edges = {name: NumberBins.of(columns[name][:FIRST_EVENTS], True) for name in self._numbers}
        codes = [
            self._edges[name].codes(one) if name in self._edges else one for name, one in columns.items()
        ]
        tick = np.maximum(tick, tick[:FIRST_EVENTS].max())
        return BinnedRows(slot.astype(np.int64), time, tick, sign, np.array(codes, np.uint8))

    def forget(self, slots: Ints) -> None:
        self._waiting = self._waiting[:, ~np.isin(self._waiting[0], slots)]

    def _codes(self, frame: Frame, name: str) -> Codes:
        if name in self._edges:
            return self._edges[name].codes(numbers(frame, name))
        return self._categories[name].codes(frame, name, self._fields[name].keep)

    def _size(self) -> tuple[int, int]:
        """Two counts by which `dump` detects a change: one for the bins, and one for the waiting rows."""
        named = sum(len(bins.names) for bins in self._categories.values())
        return len(self._edges) + named, self._waiting.shape[1]

    def dump(self) -> Parts:
        saved, self._saved = self._saved, self._size()
        parts: Parts = {}
        if saved[0] != self._saved[0]:
            both: dict[str, Bins] = {**self._edges, **self._categories}
            parts["bins"] = pack_json(fields={name: bins.as_record() for name, bins in both.items()})
        if saved[1] != self._saved[1]:
            slot, time, tick, sign = self._waiting[:4]
            waiting = pack(slot=slot, time=time, tick=tick, sign=sign, values=self._waiting[4:])
            parts["waiting"] = waiting if len(slot) else None
        return parts

    def load(self, parts: dict[str, bytes]) -> None:
        check_names("part", parts, (), ["bins", "waiting"])
        fields = unpack_json(parts["bins"], "fields")["fields"] if "bins" in parts else {}
        for name, saved in fields.items():
            if name in self._numbers:
                self._edges[name] = NumberBins(np.array(saved["edges"]))
            elif self._fields[name].type == "text":
                self._categories[name] = CategoryBins(saved["hashes"], saved["names"])
        if "waiting" in parts:
            names = ("slot", "time", "tick", "sign", "values")
            waiting: dict[str, Floats] = unpack(parts["waiting"], *names)
            self._waiting = np.vstack([waiting[name] for name in names])
        self._saved = self._size()
        # A field that has since been given `keep: false` loses the names of its categories.
        for name, bins in self._categories.items():
            numbered = [f"#{number + 1}" for number in range(len(bins.names))]
            field = self._fields[name]
            if field.type == "text" and field.keep is False and bins.names != numbered:
                bins.names, self._saved = numbered, (-1, self._saved[1])  # so that `dump` overwrites them
