"""A `gap` as linear inequalities, for `advise`: one for each ordered pair of groups and limited side."""

from itertools import permutations

import pyarrow as pa

from rules.kinds.gap.constraint import Gap
from rules.kinds.gap.evidence import group_names
from rules.model.linear_limits import ONE, Inequality, LinearForm, NotLinear, SliceSums, check_size
from rules.spec.schema import Field, Schema


def pairwise_inequalities(rule: Gap, sums: SliceSums, schema: Schema) -> list[Inequality]:
    if not sums.fixed:
        raise NotLinear(
            "which events it counts depends on the decision, so the gap is not linear in a mixture"
        )
    control = rule.group_name(rule.gap.baseline, schema) if rule.gap.baseline else None
    inequalities = []
    for means in _group_means(rule, sums, schema, control):
        for reference, group in permutations(means, 2):
            if control not in (None, reference):
                continue
            if rule.gap.as_ == "ratio":
                ratio = means[group], means[reference]
            else:
                ratio = means[group] | {index: -factor for index, factor in means[reference].items()}, ONE
            inequalities += [Inequality(*ratio, side, end) for side, end in rule.limit.sides.items()]
            check_size(len(inequalities))
    if not inequalities:
        raise NotLinear("fewer than two of its groups have events")
    return inequalities


def _group_means(
    rule: Gap, sums: SliceSums, schema: Schema, control: str | None
) -> list[dict[str, LinearForm]]:
    """For each slice, the mean of each group that is compared."""
    gap, width = rule.gap, len(rule.gap.across)
    values = pa.table({name: [key[at - width] for key in sums.keys] for at, name in enumerate(gap.across)})
    codes, names = group_names(values, dict.fromkeys(gap.across, Field.model_validate({"type": "text"})))
    chosen = {control, *([rule.group_name(group, schema) for group in gap.groups] or names)}
    if missing := sorted(filter(None, chosen.difference(names))):
        raise NotLinear(f"its group {missing[0]} has no events")
    slices: dict[tuple[str, ...], dict[str, LinearForm]] = {}
    for key, code, numerator, size in zip(sums.keys, codes, sums.numerators, sums.sizes, strict=True):
        if names[code] in chosen:
            slices.setdefault(key[:-width], {})[names[code]] = {numerator: 1 / size}
    return list(slices.values())
