"""An incident's one flag `tainted` became a list of doubts, and a series notes whether it has any."""

import json
from typing import Any

from rules.migrations.format2.series_tables_become_segments import PAGE
from rules.migrations.step_helpers import add_column, edit_arrays, matching
from rules.model.constraint import Constraint
from rules.spec.source_schema import Schema


def upgrade_incident(record: dict[str, Any]) -> None:
    record["doubts"] = ["out_of_range"] if record.pop("tainted") else []


def upgrade_constraint(parts: dict[str, bytes], schema: Schema, constraint: Constraint) -> None:
    for pattern in ("evidence/state/*", "evidence/proof/state/*", "evidence/size/state/*"):
        add_column(parts, pattern, "doubted", 0, beside="told")
    for name in matching(parts, "incidents/*"):
        for series, record in json.loads(parts[name]):
            if record.get("tainted"):
                _mark_doubted(parts, *divmod(series, PAGE))


def _mark_doubted(parts: dict[str, bytes], page: int, row: int) -> None:
    def mark(arrays: dict[str, Any]) -> None:
        if "doubted" in arrays["rows"].dtype.names:
            arrays["rows"]["doubted"][row] = 1

    for owner in ("evidence", "evidence/proof"):
        edit_arrays(parts, f"{owner}/state/{page}", mark)
