"""Builds the readings of series whose baseline is missing, or is a reference with an error of its own."""

from collections.abc import Sequence
from dataclasses import replace

from rules.model.comparison import BASELINE, NOW
from rules.model.constraint import Limit
from rules.model.details import Details, group_details
from rules.model.evidence import Reading
from rules.sequential.baselines.choice import Baselines, FromReference
from rules.sequential.readings import needs_beside_fixed_error
from rules.wording.baselines import NOT_IN_REFERENCE as NOT_IN_REFERENCE
from rules.wording.baselines import BothFigures
from rules.wording.baselines import Figure as Figure


def groups(n: Sequence[float], figures: Sequence[float | None]) -> BothFigures:
    """The form of `details.groups`, from the figures of the series and of its baseline."""
    return group_details((NOW, BASELINE), n, figures)


def without_baseline(
    words: Figure, both: BothFigures, baselines: Baselines, series: int, since: float | None
) -> Reading:
    """A first version holds, so that it stops no rollout. A reference that lacks a slice is a blind spot."""
    n = both[NOW]["n"]
    summary = baselines.why_none(series) + (f" {words.alone(both[NOW])}." if n else "")
    obstacle = NOT_IN_REFERENCE if isinstance(baselines, FromReference) else None
    details: Details = {"groups": both, "summary": summary}
    holds = n > 0 and bool(baselines.why_none_is_needed(series))
    return Reading(n, holds, since=since, details=details, obstacle=obstacle)


def with_fixed_baseline(reading: Reading, limit: Limit, error: float, words: Figure) -> Reading:
    """The reading with a `needs` that allows for the reference's own `error`, which no more events lessen."""
    if reading.holds or reading.estimate is None:
        return reading
    margin = abs(limit.excess(reading.estimate))
    details = reading.details | {"needs": needs_beside_fixed_error(reading, margin, error)}
    if margin <= error:
        details["summary"] += f" {words.uncertain_reference(error)}"
    return replace(reading, details=details)
