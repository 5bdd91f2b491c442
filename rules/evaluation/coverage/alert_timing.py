"""Decides when the health alert for a constraint's blind spots starts and ends."""

import numpy as np

from rules.model.blind_spot_causes import BlindSpot
from rules.state import Scalars

_ROWS_TO_TRUST = 20
_LONGEST_HOLD = 5  # times `stale_after`


class AlertTiming:
    """The alert starts at once on clear evidence, and otherwise after half of `stale_after`.

    It ends after half of `stale_after` without a blind spot. If unusable rows were rare, a pause in them
    means less, so it waits longer.
    """

    def __init__(self, stale_after: float) -> None:
        self._stale_after = stale_after
        # `since` and `last` are the first and the latest review that found a blind spot.
        self.state = Scalars(raised=0, since=np.nan, last=np.nan, most_rows=0)

    @property
    def raised(self) -> bool:
        return bool(self.state["raised"])

    @property
    def pending(self) -> bool:
        return not self.raised and not np.isnan(self.state["since"])

    def follow(self, spots: list[BlindSpot], now: float, final: bool) -> None:
        """Update it after a review. `final` means that no more rows are expected, so waiting is useless."""
        state = self.state
        if spots:
            state["since"], state["last"] = np.fmin(state["since"], now), now
            state["most_rows"] = max(state["most_rows"], *(spot.rows for spot in spots))
            lasted = now - state["since"] >= self._stale_after / 2
            if final or lasted or any(spot.certain for spot in spots):
                state["raised"] = 1
            return
        hold = np.clip(_ROWS_TO_TRUST / max(state["most_rows"], 1), 0.5, _LONGEST_HOLD)
        if not self.raised or final or abs(now - state["last"]) >= hold * self._stale_after:
            state.reset()
