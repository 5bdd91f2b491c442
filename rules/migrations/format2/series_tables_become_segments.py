"""Format 1 saved tables in pages of a fixed range of series. Format 2 saves them in segments."""

import numpy as np

from rules.model.constraint import Constraint
from rules.spec.source_schema import Schema
from rules.state.blobs import holds_arrays, unpack_unchecked
from rules.state.incrementally_saved_tables import Table, pack_segment

ORDER = 100  # the other steps edit the pages
PAGE = 1024
"""The series in a page of `Columns`."""


def upgrade_constraint(parts: dict[str, bytes], schema: Schema, constraint: Constraint) -> None:
    cells_so_far: dict[str, int] = {}
    for name in sorted(name for name, blob in parts.items() if holds_arrays(blob)):
        arrays, (owner, _, page) = unpack_unchecked(parts[name]), name.rpartition("/")
        if arrays.keys() == {"line", "bucket", "sums"}:  # time buckets
            first, columns = cells_so_far.get(owner, 0), arrays["sums"].shape[1:]
            rows = np.empty(len(arrays["line"]), [("line", "f8"), ("bucket", "f8"), ("sums", "f8", columns)])
            for column, values in arrays.items():
                rows[column] = values
            parts[name], cells_so_far[owner] = _segment(rows, first), first + len(rows)
        elif owner in ("evidence/window", "evidence/pairs"):
            (rows,) = arrays.values()
            del parts[name]
            if len(rows):
                parts[f"{name}/0"] = _segment(rows, 0)
        elif arrays.keys() == {"rows"} and page.isdecimal():  # `Columns`
            parts[name] = _segment(arrays["rows"], int(page) * PAGE)


def _segment(rows: Table, first: int) -> bytes:
    return pack_segment(rows, np.arange(first, first + len(rows), dtype=np.int32), 0)
