"""Format 1 gained a column without a change of version, so its earliest stores lack it."""

import math

from rules.migrations.step_helpers import add_column
from rules.model.constraint import Constraint
from rules.spec.source_schema import Schema

ORDER = -1  # other steps may rely on the column


def upgrade_constraint(parts: dict[str, bytes], schema: Schema, constraint: Constraint) -> None:
    for pattern in ("evidence/state/*", "evidence/proof/state/*", "evidence/size/state/*"):
        add_column(parts, pattern, "opened_tick", math.nan, beside="told")
