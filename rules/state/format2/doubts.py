"""An incident's one flag `tainted` became a list of doubts, and a series notes whether it has any."""

from typing import Any

from rules.constraint import Constraint
from rules.schema import Schema
from rules.state.edits import add_column


def upgrade_incident(record: dict[str, Any]) -> None:
    record["doubts"] = ["out_of_range"] if record.pop("tainted") else []


def upgrade_constraint(parts: dict[str, bytes], schema: Schema, constraint: Constraint) -> None:
    for pattern in ("evidence/state/*", "evidence/proof/state/*", "evidence/size/state/*"):
        add_column(parts, pattern, "doubted", 0, beside="told")
