"""The raw samples of a page, as the `prometheus` and `scrape` readers both hand them on."""

from dataclasses import dataclass
from typing import NamedTuple

from connectors.source import SourceError
from rules.core.frame import Floats, Ints

MAX_SERIES = 200_000


class Series(NamedTuple):
    field: str
    labels: dict[str, str]
    created: float = 0.0
    """The time at which the series was created, from its `_created` metric, or 0 if that is unknown."""


def check_series(count: int) -> None:
    if count > MAX_SERIES:
        raise SourceError(f"the selectors matched over {MAX_SERIES:,} series in a day; narrow them")


@dataclass(frozen=True)
class Samples:
    series: list[Series]
    owner: Ints
    """For each sample, the index of its series in `series`."""
    time: Floats
    value: Floats
    merged: bool = False
    """Whether they may come from several scrapers, as when Thanos merges a pair of replicas."""
