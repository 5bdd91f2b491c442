"""Samples the status of a constraint's series at a tick, and turns such samples into a chart's trace."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, NamedTuple, Protocol

import numpy as np
import orjson
import xxhash
from numpy.typing import NDArray

from rules.core.frame import Floats
from rules.evaluation.evaluator import ConstraintEvaluator
from rules.model.status_details import online_multiplier_of
from rules.model.statuses_and_incidents import WORST_FIRST, Status, json_time

FIGURES = ("estimate", "lower", "upper", "multiplier", "proxy", "truth")
POINT = np.dtype([("id", "<i8"), ("verdict", "i1"), ("n", "<f4"), *((name, "<f4") for name in FIGURES)])
ABSENT = -1
"""The verdict of a series in a sample that does not have it."""
MAX_VERSIONS = 20
"""A sample with more model versions than this lists none of them, since a chart could not mark them all."""

SamplePoints = NDArray[np.void]


class HistorySample(NamedTuple):
    """The series of one constraint at one tick, sorted by id."""

    at: float
    points: SamplePoints
    versions: list[str]


@dataclass(frozen=True)
class Trace:
    """One series over time, the oldest point first."""

    at: Floats
    points: SamplePoints
    versions: dict[str, float]
    """When each version of the constraint's source was first sampled."""

    def figure(self, name: str) -> Floats:
        return self.points[name].astype(float)

    def as_json(self) -> dict[str, Any]:
        present = self.points["verdict"] != ABSENT
        points = self.points[present]
        columns = {
            "at": [json_time(at) for at in self.at[present].tolist()],
            "verdict": [WORST_FIRST[code] for code in points["verdict"].tolist()],
            "n": points["n"].astype(np.int64),
        } | {name: points[name] for name in FIGURES}
        rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        return {"points": rows, "versions": {name: json_time(at) for name, at in self.versions.items()}}


class SampleHistory(Protocol):
    def samples(self, name: str, id: int, since: float, until: float) -> Sequence[HistorySample]:
        """A constraint's samples, the oldest first. They may leave out series other than this one."""


def series_id(identity: str, slice: dict[str, str]) -> int:
    """Hash a constraint's identity and a slice into the id of a series.

    The id changes when an edit changes what the constraint measures, so a chart never mixes two measures.
    """
    return xxhash.xxh3_64_intdigest(orjson.dumps([identity, sorted(slice.items())])) >> 1


def points_of(identity: str, statuses: Sequence[Status]) -> SamplePoints:
    rows = [
        (
            series_id(identity, one.slice),
            WORST_FIRST.index(one.verdict),
            one.n,
            one.estimate,
            one.lower,
            one.upper,
            online_multiplier_of(one.details),
            one.details.get("proxy"),
            one.details.get("truth"),
        )
        for one in statuses
    ]
    with np.errstate(over="ignore"):
        points = np.array(rows, POINT)
    return points[np.argsort(points["id"])]


def sample(evaluator: ConstraintEvaluator, now: float) -> HistorySample:
    statuses, field = evaluator.status(now), evaluator.context.schema.version
    versions = {one.slice[field] for one in statuses if field and field in one.slice}
    named = sorted(versions) if len(versions) <= MAX_VERSIONS else []
    return HistorySample(now, points_of(evaluator.identity, statuses), named)


def trace(samples: Sequence[HistorySample], id: int) -> Trace:
    """Extract one series from the samples."""
    points = np.array([(id, ABSENT, 0, *[np.nan] * len(FIGURES))], POINT).repeat(len(samples))
    all_points = np.frombuffer(b"".join(one.points.tobytes() for one in samples), POINT)
    found = np.flatnonzero(all_points["id"] == id)
    ends = np.cumsum([len(one.points) for one in samples])
    points[np.searchsorted(ends, found, side="right")] = all_points[found]
    first_sampled = {version: one.at for one in reversed(samples) for version in one.versions}
    versions = dict(sorted(first_sampled.items(), key=itemgetter(1)))
    return Trace(np.array([one.at for one in samples]), points, versions)
