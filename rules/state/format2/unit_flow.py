"""Early stores of format 1 had no flow ledger under `unit`. It starts as a copy of the main ledger."""

from rules.constraint import Bounded, Constraint
from rules.schema import Schema
from rules.state.edits import matching


def upgrade_constraint(parts: dict[str, bytes], schema: Schema, constraint: Constraint) -> None:
    if isinstance(constraint, Bounded) and constraint.unit and constraint.kind != "agreement":
        for owner in ("evidence", "evidence/proof", "evidence/size"):
            for name in matching(parts, f"{owner}/ledger/*"):
                parts.setdefault(name.replace("/ledger/", "/flow/ledger/"), parts[name])
