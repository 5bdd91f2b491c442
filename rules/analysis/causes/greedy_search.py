"""Finds causes one after another, each among the events that the earlier ones have left."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rules.analysis.causes.beam_search import Beam, Candidate, Conditions
from rules.analysis.causes.design_effects import DesignEffects, among_units
from rules.analysis.causes.field_binning import BinnedField
from rules.analysis.causes.rise_attribution import SMALLEST_SHARE, MeanRise, Rise
from rules.analysis.causes.searched_rows import BAD, DURING, WEIGHT, SearchedRows
from rules.analysis.causes.segment_statistics import TINY
from rules.analysis.causes.spurious_segments import is_spurious
from rules.core.frame import Floats, Ints, Mask
from rules.model.incident_causes import Condition, Shift

MOST_CAUSES = 3
FEWEST_UNITS = 10
"""A segment is named only if its events come from this many values of each unit and id."""
_ATTEMPTS = 8  # candidates that are checked row by row, for each cause


class FoundCause(NamedTuple):
    where: dict[str, Condition]
    rows: Mask
    """All rows of the sample that match, also those of earlier causes."""
    share: float
    change: Shift | None


def search(
    sample: SearchedRows,
    fields: Sequence[BinnedField],
    units: Sequence[Ints],
    time: Floats,
    rise_of: Callable[[SearchedRows, Floats], Rise],
) -> Iterator[FoundCause]:
    """Yield up to `MOST_CAUSES` causes, removing each one's rows before searching for the next.

    Each array in `units` gives every row the number of its user, conversation or the like. `rise_of` builds a
    `Rise` from the remaining rows and the totals of all rows.
    """
    effects = DesignEffects(fields, sample, units)
    left, whole, causes = sample, rise_of(sample, sample.totals), 0
    while fields and causes < MOST_CAUSES:
        rise = whole if left is sample else rise_of(left, sample.totals)
        if rise.left() < SMALLEST_SHARE:
            return
        dependence = [(effects.values[one.name], effects.traffic[one.name]) for one in fields]
        conditions = Conditions(fields, dependence)
        for candidate in _distinct(Beam(conditions, left, rise).candidates())[:_ATTEMPTS]:
            matches = conditions.matches(candidate.conditions, left.rows)
            own = [conditions.locate(one)[0] for one in candidate.conditions]
            widespread = _has_many_units(left.rows[matches], units)
            if widespread and _confirmed(candidate, own, left, matches, effects, rise):
                break
        else:
            return
        if isinstance(rise, MeanRise) and (wrong := _spurious_fields(candidate, conditions, left, time)):
            # Such a field's other conditions would crowd out the true cause, so search again without it.
            fields = [one for one in fields if one.name not in wrong]
            continue
        rows = conditions.matches(candidate.conditions, sample.rows)
        located = map(conditions.locate, sorted(candidate.conditions))
        yield FoundCause(
            {field.name: field.describe(index) for field, index in located},
            rows,
            min(1.0, float(rise.share(candidate.segment.sums)[0])),
            whole.change(sample.where(rows).totals[..., None]),
        )
        left, causes = left.where(~matches), causes + 1


def _spurious_fields(
    candidate: Candidate, conditions: Conditions, sample: SearchedRows, time: Floats
) -> set[str]:
    """The candidate's fields that merely accompany the rise.

    Each condition of a pair is judged among the rows that meet the other condition.
    """
    fields = [conditions.locate(one)[0] for one in candidate.conditions]
    halves = [conditions.matches([one], sample.rows) for one in candidate.conditions]
    others = halves[::-1] if len(halves) == 2 else [np.ones(len(sample.rows), bool)]
    return {
        field.name
        for field, inside, among in zip(fields, halves, others, strict=True)
        if is_spurious(field, sample, inside, among, time)
    }


def _distinct(candidates: list[Candidate]) -> list[Candidate]:
    """Remove duplicates, since a pair may have been found from either of its two conditions."""
    return list({frozenset(one.conditions): one for one in candidates}.values())


def _has_many_units(rows: Ints, units: Sequence[Ints]) -> bool:
    return all(np.count_nonzero(np.bincount(unit[rows])) >= FEWEST_UNITS for unit in units)


def _confirmed(
    candidate: Candidate,
    fields: list[BinnedField],
    sample: SearchedRows,
    matches: Mask,
    effects: DesignEffects,
    rise: Rise,
) -> bool:
    """Whether the segment is still accepted under the largest design effects that its own rows show."""
    own, rest = sample.where(matches), sample.where(~matches)
    clusters, during, totals = effects.clusters, own.period(DURING), rest.totals
    residual = (own.bad - own.weight * totals[BAD, DURING] / max(totals[WEIGHT, DURING], TINY))[during]
    values = [max(part.dispersion(DURING) for part in (own, rest)) / sample.dispersion(DURING)]
    values += [among_units(cluster[own.rows[during]], residual) for cluster in clusters]
    values += [effects.of_one_burst(field, sample) for field in fields]
    traffic = [among_units(cluster[own.rows], own.weight) for cluster in clusters]
    if not effects.informative:
        # The segment's own bursts may be the incident, so those of the other events stand in for them.
        values += effects.of_values(rest, DURING).values()
    segment = candidate.segment._replace(
        value_effect=np.maximum(candidate.segment.value_effect, max(values)),
        traffic_effect=np.maximum(candidate.segment.traffic_effect, max(traffic, default=1)),
    )
    return bool(rise.accepted(segment)[0])
