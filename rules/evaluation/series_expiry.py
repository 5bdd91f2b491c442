"""When quiet series are forgotten: at fixed times, so that the size of a replay's batches plays no part."""

import math

import numpy as np

from rules.core.frame import Floats, Ints
from rules.core.quantities import DAY


class SeriesExpiry:
    """Each falls on a tick, and forgets what has been quiet for over `kept`.

    Two to eight fall within `kept`: a replay must stop for each, so a short one gets few.
    """

    def __init__(self, kept: float, every: float) -> None:
        self._apart = math.ceil(kept / min(max(kept // DAY, 2), 8) / every) * every
        self._wait = math.ceil(kept / self._apart) + 1

    def due(self, seen: Floats) -> Floats:
        """The sweep that forgets what was last seen at these times."""
        due: Floats = (np.floor(seen / self._apart) + self._wait) * self._apart
        return due

    def among(self, known: Floats, codes: Ints, seen: Floats) -> Floats:
        """The sweeps up to the last of these rows that may forget one of their slices, or one `seen`."""
        order = np.argsort(codes, kind="stable")
        codes, due = codes[order], self.due(known[order])
        returns = np.append((codes[1:] == codes[:-1]) & (known[order][1:] < due[:-1]), False)
        sweeps = np.append(due[~returns], self.due(seen))
        return np.unique(sweeps[sweeps <= known[-1]])

    def around_arrivals(self, known: Floats, codes: Ints, earlier: float) -> Floats:
        """The sweeps up to the last of these rows that fall just before or after a slice may take a seat.

        One may also have done so at the time `earlier`, which is before these rows.
        """
        order = np.argsort(codes, kind="stable")
        codes, times = codes[order], known[order]
        seated = np.append(False, (codes[1:] == codes[:-1]) & (times[1:] < self.due(times[:-1])))
        before = np.floor(np.append(times[~seated], earlier) / self._apart)
        sweeps = np.append(before, before + 1) * self._apart
        return np.unique(sweeps[sweeps <= known[-1]])

    def after(self, now: float) -> float:
        """The first sweep after this time."""
        return (math.floor(now / self._apart) + 1) * self._apart
