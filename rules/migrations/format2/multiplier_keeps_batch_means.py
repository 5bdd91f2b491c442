"""Upgrades the evidence of `multiplier` constraints.

Batch means, computed from the stored readings, replace the `evidence/creep` parts of format 1. The new column
`plateau` holds the excess of a series that has an open incident of divergence.
"""

import numpy as np

from rules.kinds.multiplier.constraint import Multiplier
from rules.migrations.step_helpers import add_column, drop_parts, matching
from rules.model.constraint import Constraint
from rules.spec.source_schema import Schema
from rules.state.blobs import pack, unpack_unchecked
from rules.state.incrementally_saved_tables import pack_segment

_PAGE = 1024
_BATCHES = 40


def upgrade_constraint(parts: dict[str, bytes], schema: Schema, constraint: Constraint) -> None:
    if not isinstance(constraint, Multiplier):
        return
    readings = constraint.multiplier.readings
    add_column(parts, "evidence/state/*", "plateau", np.nan, beside="negative")
    for name in matching(parts, "evidence/history/*"):
        series = int(name.rpartition("/")[2])
        history = np.frombuffer(parts[name], "<f8").reshape(-1, 5)
        parts[name] = _ring(series, history, 2 * readings)
        _add_batches(parts, series, history, readings)
        _add_plateau(parts, series, float(history[-readings // 2 :, 1].mean()))
    drop_parts(parts, "evidence/creep/*")


def _add_batches(parts: dict[str, bytes], series: int, history: np.ndarray, readings: int) -> None:
    """Create the batch means of the two shortest spans, which are all that the stored readings cover."""
    shortest = -(-readings // _BATCHES)
    for level, (size, most) in enumerate(
        [(shortest, readings // (2 * shortest) * 2), (2 * shortest, _BATCHES)]
    ):
        if count := min(most, len(history) // size):
            groups = history[-count * size :].reshape(count, size, -1)
            unjudged = np.tile([np.inf, 0], (count, 1))
            rows = np.column_stack([groups[:, :, :2].mean(axis=1), unjudged, groups[:, 0, 2]])
            parts[f"evidence/spans/batches{level}/{series}"] = _ring(series, rows, most)


def _ring(series: int, values: np.ndarray, length: int) -> bytes:
    """One series' part of a `RecentReadings` of this length."""
    rows = np.empty(len(values), [("count", "i8"), ("values", "f8", values.shape[1:])])
    rows["count"], rows["values"] = np.arange(len(rows)) + 1, values
    return pack_segment(rows, np.arange(len(rows), dtype=np.int32) + series * length, 0)


def _add_plateau(parts: dict[str, bytes], series: int, recent_excess: float) -> None:
    page, row = divmod(series, _PAGE)
    state = unpack_unchecked(parts[f"evidence/state/{page}"])["rows"]
    if state["open"][row] and not state["negative"][row]:
        stretches = parts.get(f"evidence/creep/{page}")
        found = unpack_unchecked(stretches)["rows"]["plateau"][row] if stretches else np.nan
        state["plateau"][row] = found if found > 0 else recent_excess
        parts[f"evidence/state/{page}"] = pack(rows=state)
