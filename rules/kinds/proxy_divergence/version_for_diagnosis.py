"""Chooses the version that a diagnosis compares a series with: one that it replaces, or runs beside.

No verdict depends on it, and `compared_with` does not use it.
"""

import zlib

import numpy as np

from rules.core.frame import Floats, Ints
from rules.kinds.proxy_divergence.diagnosis import FEWEST, LabelMoments
from rules.model.evidence import Rows
from rules.state import Columns, Records

_NEAREST = 8  # versions on each side, in the order of their starts
_HEAD_START = 0.1  # two versions began together if their starts differ by less than this share of their age


class BaselineVersions:
    """Series are relatives, of one family, when they differ in nothing but the version."""

    def __init__(self, version: str, by: tuple[str, ...]) -> None:
        self._version, self._by = version, [name for name in by if name != version]
        self._families, self._names = Columns(family=np.nan), Records()

    def note(self, rows: Rows) -> None:
        """Record the version and the family of each series that is new."""
        self._families.reserve(rows.series)
        unknown = np.flatnonzero(np.isnan(self._families["family"][rows.series]))
        series, first = np.unique(rows.series[unknown], return_index=True)
        samples = rows.frame.select([self._version, *self._by]).take(unknown[first]).to_pylist()
        for one, values in zip(series.tolist(), samples, strict=True):
            self._names[one] = values.pop(self._version) or "no version"
            self._families["family"][one] = zlib.crc32(repr(values).encode())

    def name(self, series: int) -> str:
        return str(self._names[series])

    def relatives(self, series: Ints, began: Floats) -> Ints:
        """A row for each series: itself, then its nearest relatives, padded with itself."""
        family = self._families["family"]
        known = np.flatnonzero(~np.isnan(family))
        order = known[np.lexsort((began[known], family[known]))]
        place = np.zeros(len(family), np.int64)
        place[order] = np.arange(len(order))
        most = min(_NEAREST, int(np.unique(family[known], return_counts=True)[1].max()) - 1)
        steps = np.array([0, *range(-most, 0), *range(1, most + 1)])
        near = order[np.clip(place[series, None] + steps, 0, len(order) - 1)]
        return np.where(family[near] == family[series, None], near, series[:, None])

    def forget(self, series: Ints) -> None:
        self._families.clear(series)
        self._names.remove(series.tolist())

    def components(self) -> dict[str, object]:
        return {"families": self._families, "versions": self._names}


def choose_baseline(sums: Floats, began: Floats, now: Floats) -> Ints:
    """For each row of `relatives`, the column of the version to compare with; 0 if there is none.

    Of the older versions, that is the one with the most labels. Of two that began together, the one whose
    proxy is nearer its truth counts as the older.
    """
    labels = LabelMoments.of(sums.reshape(-1, sums.shape[-1]))
    n, apart = (column.reshape(began.shape) for column in (labels.n, np.abs(labels.proxy - labels.truth)))
    began = np.minimum(began, now[:, None])
    lead = began[:, :1] - began
    together = np.abs(lead) <= _HEAD_START * (now[:, None] - np.minimum(began, began[:, :1]))
    older = np.where(together, apart < apart[:, :1], lead > 0) & (n >= FEWEST)
    # Equal counts are decided by the smaller difference.
    column: Ints = (older * (n.round(6) + 1e-3 / (1 + apart))).argmax(axis=1)
    return column
