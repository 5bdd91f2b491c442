"""A constraint as linear inequalities over sums of events."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rules.analysis.advice.threshold_grid import ScoredEvents, Sums, signs
from rules.core.errors import InputError
from rules.core.frame import TIME, Ints, Mask, numbers, present
from rules.kinds.gap.constraint import Gap
from rules.kinds.gap.evidence import group_names
from rules.kinds.mean import Mean
from rules.kinds.never import Never
from rules.kinds.quantile.constraint import Quantile
from rules.kinds.total.constraint import Total
from rules.model.constraint import Constraint, Limit
from rules.model.slices import slice_keys
from rules.sequential.mean_inputs import Counted
from rules.spec.expressions import Expression
from rules.spec.schema import Field, Schema

MAX_ROWS = 2000
Linear = dict[int, float]  # a factor for each of some sums
_ONE: Linear = {0: 1.0}


class Unfit(Exception):
    """A constraint that the program cannot hold. The message says why."""


class Row(NamedTuple):
    """`side * top <= side * end * bottom`: a limit on the figure `top / bottom`."""

    top: Linear
    bottom: Linear
    side: int
    end: float


class SliceCells(NamedTuple):
    """The cells that have events, and for each the places of two sums whose ratio is its mean."""

    keys: list[tuple[str, ...]]
    tops: list[int]
    bottoms: list[int]
    sizes: list[float]
    fixed: bool
    """Whether the same events count under every threshold."""
    unusable: int


class Linearised(NamedTuple):
    name: str
    measure: str
    percent: bool
    rows: list[Row]
    unusable: int


def averages(
    sums: Sums,
    sample: ScoredEvents,
    schema: Schema,
    of: Expression | Counted,
    where: Expression | None = None,
    by: tuple[str, ...] = (),
) -> SliceCells:
    """Add the sums behind the mean of a value in each cell. A row counts only if it is usable either way."""
    parts = [of] if isinstance(of, Expression) else [of.amount, of.total]
    top = sample.either_way(parts[0])
    bottom = np.ones_like(top) if len(parts) == 1 else sample.either_way(parts[1])
    if where:
        passes = sample.either_way(where)
        top, bottom = (np.where(passes == 0, 0, values * passes) for values in (top, bottom))
    due: Mask = np.ones(len(sample.frame), bool)
    for name in set(by).union(*(e.names for e in (*parts, where) if e)) & schema.truth_fields.keys():
        due &= present(sample.frame, name)
    usable = due & np.isfinite(top + bottom).all(axis=0)
    if not usable.all():
        top, bottom = np.where(usable, top, 0), np.where(usable, bottom, 0)
    codes, spelt = slice_keys(sample.frame, {name: schema.all_fields[name] for name in by})
    keys = {key: index for index, key in enumerate(dict.fromkeys(spelt))}
    cell = np.array([keys[key] for key in spelt])[codes]
    sizes = np.bincount(cell, bottom.max(axis=0) * sample.weight, len(keys))
    filled = np.flatnonzero(sizes > 1e-9)
    if not len(filled):
        raise Unfit("no usable event counts towards it")
    tops: Ints = sums.add(sample, cell, len(keys), top)[filled]
    bottoms: Ints = sums.add(sample, cell, len(keys), bottom)[filled]
    kept = [key for key, index in keys.items() if sizes[index] > 1e-9]
    fixed, unusable = bool((bottom[0] == bottom[1]).all()), int(signs(sample.frame)[due & ~usable].sum())
    return SliceCells(kept, tops.tolist(), bottoms.tolist(), sizes[filled].tolist(), fixed, unusable)


def _mean_rows(cells: SliceCells, limit: Limit) -> list[Row]:
    return [
        Row({top: 1 / size}, {bottom: 1 / size}, side, end)
        for top, bottom, size in zip(cells.tops, cells.bottoms, cells.sizes, strict=True)
        for side, end in limit.sides.items()
    ]


def linearise(rule: Constraint, sums: Sums, sample: ScoredEvents, schema: Schema) -> Linearised:
    by, measure, percent = rule.slice_fields(schema), rule.measure(), rule.in_percent(schema)
    if sample.decision in (*by, *(rule.gap.across if isinstance(rule, Gap) else ())):
        raise Unfit("its slices or groups depend on the decision")

    def cells_of(of: Expression | Counted, *more: str) -> SliceCells:
        return averages(sums, sample, schema, of, rule.where, (*by, *more))

    if isinstance(rule, Mean):
        rows = _mean_rows(cells := cells_of(rule.mean), rule.limit)
    elif isinstance(rule, Never):
        rows = _mean_rows(cells := cells_of(Expression(f"({rule.never}) > 0")), Limit(None, 0))
        measure, percent = f"share of {measure}", True
    elif isinstance(rule, Quantile):
        rows, of, q = [], rule.quantile.of, rule.quantile.q
        if schema.metrics.get(of.field or "") == "histogram":
            raise Unfit("a histogram has no single events")
        for side, end in rule.limit.sides.items():
            cells = cells_of(Expression(f"({of}) {'>' if side > 0 else '<'} {end!r}"))
            rows += _mean_rows(cells, Limit(None, 1 - q if side > 0 else q))
        measure, percent = f"share of events whose {of} is not {rule.limit.show()}", True
    elif isinstance(rule, Gap):
        by = tuple(name for name in by if name not in rule.gap.across)
        rows = _gap_rows(rule, cells := cells_of(rule.gap.of, *rule.gap.across), schema)
    elif isinstance(rule, Total):
        if schema.timed and rule.limit.low is not None:
            raise Unfit("a floor on a total is judged on each whole window in turn")
        if schema.timed and np.ptp(numbers(sample.frame, TIME)) >= rule.reach(schema):
            raise Unfit("the events cover more than its window; give one window's worth, or limit a `mean`")
        cells, sides = cells_of(rule.total), rule.limit.sides.items()
        rows = [Row({top: 1.0}, _ONE, side, end) for top in cells.tops for side, end in sides]
    else:
        raise Unfit(f"a `{rule.kind}` is no limit on a sum or an average of events")
    return Linearised(rule.name, measure, percent, rows, cells.unusable)


def _gap_rows(rule: Gap, cells: SliceCells, schema: Schema) -> list[Row]:
    """A cell's key ends with its group's values."""
    if not cells.fixed:
        raise Unfit("which events it counts depends on the decision, so the gap is not linear in a mixture")
    gap, width = rule.gap, len(rule.gap.across)
    values = pa.table({name: [key[at - width] for key in cells.keys] for at, name in enumerate(gap.across)})
    codes, names = group_names(values, dict.fromkeys(gap.across, Field.model_validate({"type": "text"})))
    control = rule.group_name(gap.baseline, schema) if gap.baseline else None
    chosen = {control, *([rule.group_name(group, schema) for group in gap.groups] or names)}
    if missing := sorted(filter(None, chosen.difference(names))):
        raise Unfit(f"its group {missing[0]} has no events")
    slices: dict[tuple[str, ...], dict[str, Linear]] = {}
    for key, code, total, size in zip(cells.keys, codes, cells.tops, cells.sizes, strict=True):
        if names[code] in chosen:
            slices.setdefault(key[:-width], {})[names[code]] = {total: 1 / size}
    rows = []
    for means in slices.values():
        others = [other for other in means if control in (None, other)]
        for one, other in ((one, other) for other in others for one in means if one != other):
            difference = means[one] | {place: -factor for place, factor in means[other].items()}
            top, bottom = (means[one], means[other]) if gap.as_ == "ratio" else (difference, _ONE)
            rows += [Row(top, bottom, side, end) for side, end in rule.limit.sides.items()]
            check_size(len(rows))
    if not rows:
        raise Unfit("fewer than two of its groups have events")
    return rows


def check_size(rows: int) -> None:
    if rows > MAX_ROWS:
        raise InputError(
            f"the constraints have more than {MAX_ROWS:,} slices and pairs of groups, which is the most that "
            "advise takes; narrow them with `where` or `groups`"
        )
