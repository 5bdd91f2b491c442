"""What is compared with what, in words and with both figures."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from rules.core.quantities import show_number
from rules.model.blind_spots import Obstacle, RowCause, RowOutcome
from rules.model.comparison import BASELINE, NOW
from rules.model.constraint import Limit
from rules.model.details import Details, GroupDetails, group_details
from rules.model.evidence import Reading
from rules.sequential.baselines.choice import Baselines, FromReference
from rules.sequential.readings import needs_beside_fixed_error

BothFigures = dict[str, GroupDetails]
NOT_IN_REFERENCE = Obstacle(
    RowCause(RowOutcome.NO_BASELINE),
    "the reference has no usable events like them. Use one that has, or leave them out with `where`",
)


def groups(n: Sequence[float], figures: Sequence[float | None]) -> BothFigures:
    """The form of `details.groups`, from the figures of the series and of its baseline."""
    return group_details((NOW, BASELINE), n, figures)


class Figure(NamedTuple):
    name: str
    """As in `mean of harmful`."""
    percent: bool
    counted: str = "events"

    def alone(self, now: GroupDetails) -> str:
        figure = show_number(now["estimate"], self.percent)
        return f"The {self.name} is {figure} over {now['n']:,} {self.counted}"

    def compared(self, both: BothFigures, baseline: str) -> Details:
        """`baseline` is as `Baselines.name` gives it."""
        if not both[NOW]["n"]:
            return {"groups": both}
        then = f"{show_number(both[BASELINE]['estimate'], self.percent)} over {both[BASELINE]['n']:,}"
        return {"groups": both, "summary": f"{self.alone(both[NOW])}, against {then} {baseline}."}


def without_baseline(
    words: Figure, both: BothFigures, baselines: Baselines, series: int, since: float | None
) -> Reading:
    """A first version holds, so that it stops no rollout. A reference that lacks a slice is a blind spot."""
    n = both[NOW]["n"]
    summary = baselines.why_none(series) + (f" {words.alone(both[NOW])}." if n else "")
    obstacle = NOT_IN_REFERENCE if isinstance(baselines, FromReference) else None
    details: Details = {"groups": both, "summary": summary}
    holds = n > 0 and baselines.needs_none(series)
    return Reading(n, holds, since=since, details=details, obstacle=obstacle)


def with_fixed_baseline(reading: Reading, limit: Limit, error: float, words: Figure) -> Reading:
    """The reading with a `needs` that allows for the reference's own `error`, which no more events lessen."""
    if reading.holds or reading.estimate is None:
        return reading
    margin = abs(limit.excess(reading.estimate))
    details = reading.details | {"needs": needs_beside_fixed_error(reading, margin, error)}
    if margin <= error:
        details["summary"] += (
            f" The reference is itself uncertain by {show_number(error, words.percent)}, so it takes a "
            "larger one to decide a figure this near the limit."
        )
    return replace(reading, details=details)
