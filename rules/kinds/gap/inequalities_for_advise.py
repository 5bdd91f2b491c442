"""A `gap` as linear inequalities, for `advise`: one for each ordered pair of groups and limited side."""

from itertools import permutations

import pyarrow as pa

from rules.kinds.gap.evidence import Grouping, group_names
from rules.model.constraint import Limit
from rules.model.inequalities_for_advise import ONE, Inequality, LinearForm, NotLinear, SliceSums, check_size
from rules.spec.source_schema import Field


def pairwise_inequalities(grouping: Grouping, limit: Limit, sums: SliceSums) -> list[Inequality]:
    if not sums.fixed:
        raise NotLinear(
            "which events it counts depends on the decision, so the gap is not linear in a mixture"
        )
    inequalities = []
    for means in _group_means(grouping, sums):
        for reference, group in permutations(means, 2):
            if grouping.control not in (None, reference):
                continue
            if grouping.contrast.ratio:
                ratio = means[group], means[reference]
            else:
                ratio = means[group] | {index: -factor for index, factor in means[reference].items()}, ONE
            inequalities += [Inequality(*ratio, side, end) for side, end in limit.sides.items()]
            check_size(len(inequalities))
    if not inequalities:
        raise NotLinear("fewer than two of its groups have events")
    return inequalities


def _group_means(grouping: Grouping, sums: SliceSums) -> list[dict[str, LinearForm]]:
    """For each slice, the mean of each group that is compared."""
    across, width = grouping.fields, len(grouping.fields)
    values = pa.table({name: [key[at - width] for key in sums.keys] for at, name in enumerate(across)})
    codes, names = group_names(values, dict.fromkeys(across, Field.model_validate({"type": "text"})))
    chosen = {grouping.control, *(grouping.chosen or names)}
    if missing := sorted(filter(None, chosen.difference(names))):
        raise NotLinear(f"its group {missing[0]} has no events")
    slices: dict[tuple[str, ...], dict[str, LinearForm]] = {}
    for key, code, numerator, size in zip(sums.keys, codes, sums.numerators, sums.sizes, strict=True):
        if names[code] in chosen:
            slices.setdefault(key[:-width], {})[names[code]] = {numerator: 1 / size}
    return list(slices.values())
