"""Under `unit`, format 1 counted each unit's hour as one event, whose value was its mean.

The individual events cannot be recovered. The hourly means therefore stand in for them until they leave the
window, both in the main evidence and in the thinned evidence under `units/`. Open incidents are not changed.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rules.migrations.step_helpers import drop_parts, edit_arrays, matching
from rules.model.bounded_constraint import Bounded
from rules.model.constraint import Constraint
from rules.spec.source_schema import Schema

_COUNTS, _WIDTH = 5, 37  # the columns of a rate's sums, and of a number's


def upgrade_constraint(parts: dict[str, bytes], schema: Schema, constraint: Constraint) -> None:
    if constraint.kind == "agreement":
        edit_arrays(parts, "evidence/pairs/[0-9-]*", _add_units)
    if not (isinstance(constraint, Bounded) and constraint.unit):
        return
    for pattern in ("*/flow/*", "*/units*", "*/speakers/*"):
        drop_parts(parts, pattern)
    if _counts_suffice(schema, constraint):
        edit_arrays(parts, "evidence/ledger/*", _keep_counts)
    for owner in ("evidence", "evidence/proof"):
        for name in matching(parts, f"{owner}/ledger/*"):
            for side in ("high", "low"):
                if (1 if side == "high" else -1) in constraint.limit.sides:
                    parts[name.replace("/ledger/", f"/units/{side}/ledger/")] = parts[name]


def _counts_suffice(schema: Schema, constraint: Constraint) -> bool:
    """Whether the constraint measures a rate, for which format 2 stores only the count columns."""
    from rules.kinds.gap.constraint import Gap
    from rules.kinds.mean import Mean
    from rules.sequential.mean_inputs import is_binary

    if isinstance(constraint, Mean):
        return is_binary(constraint.mean, schema)
    return isinstance(constraint, Gap) and is_binary(constraint.gap.of, schema)


def _keep_counts(arrays: dict[str, NDArray[Any]]) -> None:
    """Keep only the count columns of each block of `_WIDTH`: the sums, and any moments that follow them."""
    arrays["sums"] = arrays["sums"][:, np.arange(arrays["sums"].shape[1]) % _WIDTH < _COUNTS]


def _add_units(arrays: dict[str, NDArray[Any]]) -> None:
    """A pair now names its two units. Those of older pairs are not known, so they all get the same one."""
    rows = arrays["rows"]
    arrays["rows"] = np.ones(len(rows), [*rows.dtype.descr, ("units", "u8", (2,))])
    arrays["rows"][list(rows.dtype.names or ())] = rows
