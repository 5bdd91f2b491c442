"""Cuts each field into bins, and lists the conditions on it that are searched.

A condition is a run of bins: one value of a text or a bool, or a range of a number.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow.compute as pc

from rules.core.frame import Floats, Frame, Ints, Mask, numbers
from rules.model.incident_causes import Condition

MOST_VALUES = 1000
"""Text with more distinct values than this is an id."""
FEW_VALUES = 50
"""Text with at most this many distinct values is an id only if it is declared as a `unit`."""
LONGEST_VALUE = 200

_PERSONAL = re.compile(
    r"(?:.*_)?(?:user|customer|account|session|conversation|email|phone|ip)_?(?:id|name|address|number)?",
    re.IGNORECASE,
)
_PLACEHOLDER = 0.1  # an id value with more than this share of the usual events is a placeholder
_QUANTILES = np.array([0.002, 0.005, 0.01, *np.arange(1, 50) / 50, 0.99, 0.995, 0.998])
_QUANTILE_SAMPLE = 50_000
_ONE_SIDED = 0.7  # the prior weight of the ranges that are open at one end


@dataclass(frozen=True)
class BinnedField:
    name: str
    codes: Ints
    """Each row's bin. The last bin is that of absent values."""
    bins: int
    first: Ints
    end: Ints
    """Each condition covers the bins from `first` to before `end`."""
    cost: Floats
    """Minus the log of each condition's prior weight. The weights sum to at most 1."""
    values: Sequence[str | bool] = ()
    """The value of each bin, for a text or bool field. It is empty for a numeric field."""
    edges: Floats | None = None
    """For a number: the lowest value of each bin but the first."""
    numbers: Floats | None = None

    def matches(self, condition: int, rows: Ints) -> Mask:
        codes = self.codes[rows]
        found: Mask = (codes >= self.first[condition]) & (codes < self.end[condition])
        return found

    def describe(self, condition: int) -> Condition:
        first, end = int(self.first[condition]), int(self.end[condition])
        if end == self.bins:
            return None
        if self.edges is None or self.numbers is None:
            return self.values[first]
        ends = {"at_least": float(self.edges[first - 1])} if first else {}
        if end <= len(self.edges):
            # A range includes both ends, so an edge that is itself a value cannot be the upper one.
            edge = self.edges[end - 1]
            below = self.numbers[(self.numbers < edge) & np.isfinite(self.numbers)]
            ends["at_most"] = float(below.max() if (self.numbers == edge).any() and len(below) else edge)
        return ends


def text_codes(frame: Frame, name: str) -> tuple[Ints, Any]:
    """Each row's index into an Arrow array of the distinct values; one past its end where it is absent."""
    encoded = pc.dictionary_encode(frame[name]).combine_chunks()
    return encoded.indices.fill_null(len(encoded.dictionary)).to_numpy(), encoded.dictionary


def is_id(codes: Ints, distinct: int) -> bool:
    """Whether text has too many values for any of them to be a segment: over 1,000, or few events to each."""
    return distinct > MOST_VALUES or (distinct > FEW_VALUES and int(np.sum(codes < distinct)) < 10 * distinct)


def is_personal(name: str) -> bool:
    """Whether a field's name says that its values identify people, however few of them there are."""
    return bool(_PERSONAL.fullmatch(name))


def as_units(codes: Ints, distinct: int, usual: slice | None) -> Ints:
    """Number each row's unit. A row without one is a unit of its own.

    A row whose value is a placeholder, such as `anonymous`, is also a unit of its own. A placeholder is a
    value that more than `_PLACEHOLDER` of the `usual` rows have.
    """
    absent = np.arange(distinct + 1) == distinct
    if usual:
        absent |= np.bincount(codes[usual], minlength=distinct + 1) > _PLACEHOLDER * len(codes[usual])
    return np.where(absent[codes], distinct + np.arange(len(codes)), codes)


def of_text(name: str, codes: Ints, values: list[str]) -> BinnedField:
    """Long text counts as absent, as it does in the kept events."""
    absent = np.array([not value or len(value) > LONGEST_VALUE for value in values] + [True])
    if absent[:-1].any():
        codes = np.where(absent[codes], len(values), codes)
    return _of_values(name, codes, values)


def of_bool(frame: Frame, name: str) -> BinnedField:
    return _of_values(name, np.nan_to_num(numbers(frame, name), nan=2), (False, True))


def _of_values(name: str, codes: Any, values: Sequence[str | bool]) -> BinnedField:
    first = np.arange(len(values) + 1)
    cost = np.full(len(first), math.log(len(first)))
    return BinnedField(name, codes.astype(np.int16), len(first), first, first + 1, cost, values)


def of_number(frame: Frame, name: str) -> BinnedField:
    values = numbers(frame, name)
    some = values[:: max(1, len(values) // _QUANTILE_SAMPLE) | 1]
    edges = _edges(some[np.isfinite(some)])
    codes: Any = np.searchsorted(edges, values, "right").astype(np.int16)
    codes[np.isnan(values)] = len(edges) + 1
    first, end = np.triu_indices(len(edges) + 2, 1)
    sides = (first > 0).astype(int) + (end <= len(edges))
    # The range that covers all numbers is useless, so its entry becomes the condition "is absent".
    first[sides == 0], end[sides == 0] = len(edges) + 1, len(edges) + 2
    closed = sides == 2
    prior = np.where(closed, (1 - _ONE_SIDED) / max(closed.sum(), 1), _ONE_SIDED / (~closed).sum())
    return BinnedField(name, codes, len(edges) + 2, first, end, -np.log(prior), edges=edges, numbers=values)


def _edges(values: Floats) -> Floats:
    """Every value but the lowest if there are few, and otherwise a round number near each quantile."""
    if len(distinct := np.unique(values)) <= len(_QUANTILES):
        return distinct[1:]
    levels = np.concatenate([[0], (_QUANTILES[1:] + _QUANTILES[:-1]) / 2, [1]])
    stops = np.unique(np.quantile(values, levels, method="lower")).tolist()
    return np.array([_roundest(low, high) for low, high in pairwise(stops)])


def _roundest(low: float, high: float) -> float:
    """The number with the fewest digits that is above `low` and at most `high`."""
    if low < 0 <= high:
        return 0.0
    largest = math.floor(math.log10(max(abs(low), abs(high))))
    for exponent in range(largest, max(largest - 15, -300), -1):
        for step in (5, 1):
            found = float(f"{math.floor(high / (step * 10.0**exponent)) * step}e{exponent}")
            if low < found <= high:
                return found
    return high
