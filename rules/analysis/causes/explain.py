"""Explains an incident: chooses its events and their baseline, and searches the fields for its causes."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from rules.analysis.causes import field_binning as binning
from rules.analysis.causes.field_binning import BinnedField
from rules.analysis.causes.greedy_search import FoundCause, search
from rules.analysis.causes.incident_events import IncidentEvents
from rules.analysis.causes.leaking_fields import counts_time, restates_outcome
from rules.analysis.causes.rise_attribution import FEWEST_EVENTS, MeanRise, SumChange
from rules.analysis.causes.searchable_fields import Searchable
from rules.analysis.causes.searched_rows import DURING, SearchedRows
from rules.core.frame import Floats, Frame, Ints, Mask
from rules.model.incident_causes import BEFORE, OTHER_VERSIONS, Cause, Explanation

FEWEST_BASELINE = 100
"""A baseline with fewer events is not used."""


def explain(events: IncidentEvents, searchable: Searchable, timed: bool) -> Explanation | None:
    """Search for the incident's causes. Returns None if it has no usable events."""
    found, time = events.contributions, events.time
    size = np.ones(len(time)) if found.size is None else found.size
    usable = np.isfinite(found.value) & (size > 0) & np.isfinite(size * events.weight)
    if not (during := events.own & usable).any():
        return None
    value, weight = np.where(usable, found.value, 0), np.where(usable, size * events.weight, 0)
    before, baseline = _baseline(events, usable, during, value, weight)
    rows = np.concatenate([np.flatnonzero(before), np.flatnonzero(during)])
    split = int(before.sum())
    raw = SearchedRows(np.arange(len(rows)), split, value[rows], weight[rows], size[rows])
    enough = raw.count[split:].sum() >= FEWEST_EVENTS
    causes = _causes(events, searchable, raw, rows) if enough else []
    since, until = (float(time[rows[at]]) if timed else None for at in (split, -1))
    n = round(size[during].sum())
    return Explanation(tuple(causes), found.figure, found.percent, n, since, until, baseline)


def _baseline(
    events: IncidentEvents, usable: Mask, during: Mask, value: Floats, weight: Floats
) -> tuple[Mask, str | None]:
    """The rows and the name of the first set of events that is large enough, and was healthier."""
    found = events.contributions
    if found.comparison:
        rows = found.comparison.reference & usable
        return rows, found.comparison.name if rows.any() else None
    now = found.side * np.average(value[during], weights=weight[during])
    # A past that was about as far beyond the limit as the present explains nothing.
    allowed = now if found.allowed is None else found.side * found.allowed
    past, others = events.past & usable, events.other_versions & usable
    choices = [(past, BEFORE)] if found.cumulative else [(past, BEFORE), (others, OTHER_VERSIONS)]
    if past.sum() < min(during.sum(), others.sum()) / 10:
        choices.reverse()
    for rows, name in choices:
        if (rows.sum() if found.size is None else found.size[rows].sum()) >= FEWEST_BASELINE:
            then = found.side * np.average(value[rows], weights=weight[rows])
            if found.cumulative or then <= max(allowed, (now + allowed) / 2):
                return rows, name
    return np.zeros(len(usable), bool), None


def _causes(events: IncidentEvents, searchable: Searchable, raw: SearchedRows, rows: Ints) -> list[Cause]:
    """The causes, by falling share. `raw` holds the events' `rows`, with values in the constraint's unit."""
    found = events.contributions
    summed = found.cumulative and raw.split > 0
    # Values are mapped onto [0, 1], with 1 as the worst. The range always includes zero, so that ratios
    # between means keep their meaning.
    low, high = 0.0 if summed else min(0.0, raw.value.min()), max(0.0, raw.value.max())
    high = 1.0 if low == 0 and high < 1 and found.percent else high
    if high <= low:
        return []

    def scaled(value: Floats) -> Floats:
        value = np.clip(value, low, high)
        return (value - low if summed or found.side > 0 else high - value) / (high - low)

    sample = replace(raw, value=scaled(raw.value))
    others = events.frame.drop_columns(found.not_causes.intersection(events.frame.column_names))
    fields, units = _columns(others, rows, searchable, sample)
    if not fields:
        return []
    time = events.time[rows]
    if summed:
        length = _duration(events, events.during) / _duration(events, ~events.during & events.healthy)
        results = search(sample, fields, units, time, partial(SumChange, length=length, side=found.side))
    else:
        floor = 0.0 if found.allowed is None else float(scaled(np.array(found.allowed)))
        reached = np.average(sample.value[raw.split :], weights=sample.weight[raw.split :]) > floor
        results = search(sample, fields, units, time, partial(MeanRise, floor=floor * reached))
    return sorted((_cause(one, raw) for one in results), key=lambda cause: -cause.share)


def _duration(events: IncidentEvents, rows: Mask) -> float:
    """The time that these rows cover: the sum of the gaps between neighbours that are both among them."""
    return max(float(np.diff(events.time)[rows[1:] & rows[:-1]].sum()), 1e-9)


def _columns(
    frame: Frame, rows: Ints, searchable: Searchable, sample: SearchedRows
) -> tuple[list[BinnedField], list[Ints]]:
    """The binned fields that are worth searching, and each row's unit number for every unit or id field.

    An id field is used only if some rows share a value of it.
    """
    names = [name for name in (*searchable.fields, *searchable.units) if name in frame.column_names]
    frame, fields, units = frame.select(names), [], []
    if len(rows) < len(frame) or (np.diff(rows) < 0).any():
        frame = frame.take(rows)
    for name in names:
        field, personal = searchable.fields.get(name), binning.is_personal(name)
        if field and field.type != "text" and not personal:
            fields.append((binning.of_bool if field.type == "bool" else binning.of_number)(frame, name))
            continue
        codes, values = binning.text_codes(frame, name)
        if field and not personal and not binning.is_id(codes, len(values)):
            fields.append(binning.of_text(name, codes, values.to_pylist()))
        elif (binning.FEW_VALUES if field else 0) < len(values) < len(codes):
            units.append(binning.as_units(codes, len(values), slice(sample.split or None) if field else None))
    binary = not np.any((sample.value > 0) & (sample.value < 1))
    varied = (field for field in fields if field.codes.min() < field.codes.max())
    useful = [
        one for one in varied if not (counts_time(one, sample) or restates_outcome(one, sample, binary))
    ]
    return useful, units


def _cause(found: FoundCause, raw: SearchedRows) -> Cause:
    """Convert a found cause to a `Cause`, whose figures are in the constraint's own unit."""
    (count, weight, total), (_, all_weight, all_total) = raw.where(found.rows).totals, raw.totals
    with np.errstate(all="ignore"):
        figures = *(total / weight), *((all_total - total) / (all_weight - weight)), *(weight / all_weight)
    before, estimate, _, rest, traffic_before, traffic = (
        x if math.isfinite(x) else None for x in map(float, figures)
    )
    where, _, share, change = found
    n = round(count[DURING])
    return Cause(where, n, estimate, before, rest or 0.0, share, change, traffic or 0.0, traffic_before)
