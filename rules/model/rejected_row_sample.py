"""Keeps a sample of the rows that a source rejected, so that each loss can be charged to its slice."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from rules.core.frame import Frame, Mask
from rules.spec.canonical_values import slice_value
from rules.spec.source_schema import Field

RejectedRows: TypeAlias = Sequence[tuple[dict[str, Any], int]]
"""Plain JSON: each row's values by field, and how many rejected rows it stands for."""

MAX_SAMPLE = 500


def sample_rejected(columns: Mapping[str, pa.Array], rejected: Mask) -> RejectedRows:
    """All of the rejected rows, or if they are many, a sample that stands for all."""
    rows = np.flatnonzero(rejected)
    chosen = np.random.default_rng(0).choice(rows, min(len(rows), MAX_SAMPLE), replace=False)
    counts = np.diff(np.linspace(0, len(rows), len(chosen) + 1).round().astype(int)).tolist()
    cells = {name: column.take(chosen).to_pylist() for name, column in columns.items()}
    return [
        ({name: _plain(values[row]) for name, values in cells.items()}, count)
        for row, count in enumerate(counts)
    ]


def _plain(value: str | float | None) -> str | float | None:
    if isinstance(value, str):
        return slice_value(value, "version")
    return value if value is not None and math.isfinite(value) else None


def rejected_frame(rows: RejectedRows, names: Iterable[str], fields: Mapping[str, Field]) -> Frame:
    """These fields of the rows. A value is absent if its field was added or retyped after its rejection."""

    def column(name: str) -> pa.Array:
        is_text, values = fields[name].type == "text", (row.get(name) for row, _ in rows)
        typed = [value if isinstance(value, str) == is_text else None for value in values]
        return pa.array(typed, pa.string() if is_text else pa.float64())

    return pa.table({name: column(name) for name in names})
