"""`unit` under `agreement`. A rank has no mean, so a unit's first label in each hour speaks for it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rules.evidence import Rows
from rules.frame import Mask, text
from rules.quantities import HOUR
from rules.state import Parts, pack, unpack_rows

_SPEAKER = np.dtype([("unit", "u8"), ("luck", "u8"), ("tick", "f8")])
_GRACE = 3 * HOUR  # for events that come late


class Speakers:
    """For each hour of events, the label that each unit is heard through. Only hashes are kept."""

    def __init__(self, field: str, remembered: float) -> None:
        self._field, self._remembered = field, remembered + _GRACE
        self._hours: dict[int, NDArray[Any]] = {}
        self._newest: dict[int, float] = {}
        self._changed: set[int] = set()

    def units(self, rows: Rows) -> NDArray[np.uint64]:
        """A hash of each row's unit and series; 0 for a row without a unit, which speaks for itself."""
        import pandas as pd

        codes, names = text(rows.frame, self._field)
        hashes = pd.util.hash_array(np.array(names, object), categorize=False)[codes]
        hashes = pd.util.hash_array(hashes ^ rows.series.astype(np.uint64)) | np.uint64(1)
        return np.where(np.array([name != "" for name in names], bool)[codes], hashes, 0)

    def speak(self, labels: NDArray[Any], now: float) -> Mask:
        """Which labels count. A correction has the `luck` of the label that it corrects, so it counts too."""
        speaks, hours = labels["unit"] == 0, (labels["time"] // HOUR).astype(np.int64)
        order = np.lexsort((labels["luck"], labels["tick"], hours))
        distinct, firsts = np.unique(hours[order], return_index=True)
        for hour, rows in zip(distinct.tolist(), np.split(order, firsts[1:]), strict=True):
            new = labels[["unit", "luck", "tick"]][rows].astype(_SPEAKER)
            known = np.concatenate([self._hours.get(hour, new[:0]), new])
            self._keep(hour, known := known[np.unique(known["unit"], return_index=True)[1]])
            speaks[rows] |= known["luck"][np.searchsorted(known["unit"], new["unit"])] == new["luck"]
            self._changed.add(hour)
        for hour in [hour for hour, tick in self._newest.items() if tick < now - self._remembered]:
            del self._hours[hour], self._newest[hour]
            self._changed.add(hour)
        found: Mask = speaks
        return found

    def dump(self) -> Parts:
        changed, self._changed = self._changed, set()
        return {str(hour): pack(rows=self._hours[hour]) if hour in self._hours else None for hour in changed}

    def load(self, parts: dict[str, bytes]) -> None:
        for hour, blob in parts.items():
            self._keep(int(hour), unpack_rows(blob, _SPEAKER))

    def _keep(self, hour: int, speakers: NDArray[Any]) -> None:
        self._hours[hour], self._newest[hour] = speakers, float(speakers["tick"].max())
