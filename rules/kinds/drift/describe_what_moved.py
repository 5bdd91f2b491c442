"""Says in words what moved in a field, and sums up its two distributions in a few rows for display."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from rules.core.frame import Floats
from rules.core.quantities import show_number
from rules.kinds.drift.bins import NAMED, CategoryBins, NumberBins
from rules.kinds.drift.distance import SamplePairs
from rules.model.status_details import Details, Distribution, DistributionRow

_RANGES, _CATEGORIES = 10, 12  # the rows that are shown for a number, and for text
_MOST_NAMED = 3  # the changes that a summary names
_WORTH_SAYING = 1 / 4  # the share of the distance that any change but the largest must reach


def distribution(samples: SamplePairs, baseline: str) -> Distribution:
    """The two distributions of the first pair of samples, as rows for display.

    A numeric field is cut into ranges that each hold about a tenth of the baseline.
    """
    bins, now, then = samples.bins, samples.now[0], samples.then[0]
    rows = _ranges(bins, now, then) if isinstance(bins, NumberBins) else _categories(bins, now, then)
    shown: list[DistributionRow] = [
        {"values": values, "then": round(float(before), 4), "now": round(float(after), 4)}
        for values, before, after in (*rows, ("missing", then[0], now[0]))
        if max(before, after) > 1e-9
    ]
    return {"baseline": baseline, "baseline_n": round(samples.m[0]), "rows": shown}


def what_moved(field: str, samples: SamplePairs, baseline: str) -> Details:
    """The `summary` and the `diagnosis` of the first pair of samples, with the largest change first."""
    bins, now, then = samples.bins, samples.now[0], samples.then[0]
    if isinstance(bins, NumberBins):
        found = list(_number_changes(field, bins, now, then, baseline))
    else:
        found = list(_category_changes(field, bins, now, then, baseline))
    change = _moved(f"Missing values of {field}", then[0], now[0], baseline)
    found.append((abs(now[0] - then[0]), "more missing" if now[0] > then[0] else "fewer missing", change))
    found.sort(key=lambda one: -one[0])
    (_, diagnosis, first), least = found[0], _WORTH_SAYING * samples.distance()[0]
    later = [sentence for size, _, sentence in found[1:_MOST_NAMED] if size >= least]
    later = [sentence.replace(f" of events {baseline} to ", " to ") for sentence in later]
    return {"summary": " ".join([first, *later]), "diagnosis": diagnosis}


def _moved(subject: str, before: float, after: float, baseline: str) -> str:
    verb = "rose" if after > before else "fell"
    return f"{subject} {verb} from {_percent(before)} of events {baseline} to {_percent(after)}."


def _percent(share: float) -> str:
    return show_number(round(max(float(share), 0), 4), percent=True)


def _number_changes(
    field: str, bins: NumberBins, now: Floats, then: Floats, baseline: str
) -> Iterator[tuple[float, str, str]]:
    """Yield the size, diagnosis and sentence of the change in the non-missing values, if there are any."""
    if (present := 1 - max(now[0], then[0])) < 1e-9:
        return
    now, then = ((shares[1:] - shares[0]) / (1 - shares[0]) for shares in (now, then))
    apart = now - then
    edge = int(np.abs(apart[:-1]).argmax())
    size, half, middle = abs(apart[edge]) * present, abs(apart[edge]) / 2, int(np.searchsorted(then, 0.5))
    share = (
        f"{_percent(now[edge])} of its values are at most {_shown(bins, bins.edges[edge])}, "
        f"against {_percent(then[edge])} {baseline}."
    )
    before, after = (_median(bins, shares) for shares in (then, now))
    if before != after and np.abs(apart[max(middle - 1, 0) : middle + 1]).max() >= half:
        verb = "rose" if apart[edge] < 0 else "fell"
        yield size, f"median {verb}", f"The median of {field} {verb} from {before} {baseline} to {after}."
    elif apart[:middle].max(initial=0) > half and apart[middle:].min() < -half:
        yield size, "more spread", f"{field} has spread out around its median of {before}: {share}"
    elif apart[:middle].min(initial=0) < -half and apart[middle:].max() > half:
        yield size, "less spread", f"{field} has drawn in towards its median of {before}: {share}"
    else:
        way = "high" if apart[edge] < 0 else "low"
        yield size, f"more {way} values", f"{field} has more {way} values: {share}"


def _median(bins: NumberBins, below: Floats) -> str:
    """The median as text, interpolated within its bin. `below` is the cumulative share at each edge."""
    edges, at = bins.edges, int(np.searchsorted(below, 0.5))
    if at == 0 or at >= len(edges):
        return f"below {_shown(bins, edges[0])}" if at == 0 else f"above {_shown(bins, edges[-1])}"
    return _shown(bins, np.interp(0.5, below[at - 1 : at + 1], edges[at - 1 : at + 1]))


def _shown(bins: NumberBins, value: float) -> str:
    """Format a value, with extra digits if the field's spread is small compared with the value."""
    if abs(value) < 1e-300:
        return "0"
    spread = bins.edges[len(bins.edges) * 3 // 4] - bins.edges[len(bins.edges) // 4]
    return f"{value:,.9g}" if 0 < spread < abs(value) / 100 else show_number(float(value))


def _ranges(bins: NumberBins, now: Floats, then: Floats) -> Iterator[tuple[str, float, float]]:
    edges = bins.edges
    wanted = then[0] + (1 - then[0]) * np.linspace(1e-9, 1 - 1e-9, _RANGES + 1)
    ends = np.clip(np.searchsorted(then, wanted), 1, len(edges))
    ends[0] = max(ends[0] - 1, 1)  # the last bin below all of the baseline
    used = np.flatnonzero(np.maximum(np.diff(now), np.diff(then)) > 1e-12) + 1
    # Each range runs from the bin after `low` to the bin `high`.
    for low, high in pairwise(np.unique([0, *ends, len(edges) + 1]).tolist()):
        held = used[(used > low) & (used <= high)].tolist()
        if not held:
            continue
        if low == 0:
            values = f"below {_shown(bins, edges[high - 1])}"
        elif high > len(edges):
            values = f"above {_shown(bins, edges[low - 1])}"
        else:
            first, last = _shown(bins, edges[held[0] - 2]), _shown(bins, edges[held[-1] - 1])
            # A range leaves out its low end, which matters where that value has a row of its own.
            over = "over " * bool(bins.coarse[held[0]] and not bins.coarse[held[0] - 1])
            # An outermost edge may lie far from any value, such as below zero for a latency.
            if held[0] == used[0] and bins.coarse[held[0]]:
                values = f"up to {last}"
            elif held[-1] == used[-1] and bins.coarse[held[-1]]:
                values = f"{'above' if bins.coarse[held[0]] else 'at least'} {first}"
            else:
                values = first if first == last else f"{over}{first} to {last}"
        yield values, then[high] - then[low], now[high] - now[low]


def _categories(bins: CategoryBins, now: Floats, then: Floats) -> Iterator[tuple[str, float, float]]:
    """The categories that are largest or moved most, and then all others together."""
    named = np.arange(1, len(bins.names) + 1)
    weight = (np.abs(now - then) + np.maximum(now, then) / 4)[named]
    shown = named[np.argsort(-weight, kind="stable")[:_CATEGORIES]]
    for index in sorted(shown.tolist(), key=lambda index: (-then[index], -now[index])):
        yield f'"{bins.names[index - 1]}"', then[index], now[index]
    yield "all others", then[1:].sum() - then[shown].sum(), now[1:].sum() - now[shown].sum()


def _category_changes(
    field: str, bins: CategoryBins, now: Floats, then: Floats, baseline: str
) -> Iterator[tuple[float, str, str]]:
    """The categories that moved most, beyond what a change in missing values does to all of them."""
    apart = now - then * (1 - now[0]) / max(1 - then[0], 1e-9)
    order = np.argsort(-np.abs(apart[1:]), kind="stable") + 1
    # Of two categories, one falls as much as the other rises.
    if (np.maximum(now, then)[1:] > 0).sum() == 2:
        order = np.array([apart[1:].argmax() + 1])
    for index in order[:_MOST_NAMED].tolist():
        pooled = index > NAMED
        name = f"A group of the rarer values of {field}" if pooled else f'{field} "{bins.names[index - 1]}"'
        if not pooled and then[index] == 0 and now[index] > 0:
            sentence = f"{name} was never seen {baseline}, and is now {_percent(now[index])} of events."
            yield now[index] * 1.001, "new category", sentence  # it wins a tie with a category that fell
        else:
            yield abs(apart[index]), "categories moved", _moved(name, then[index], now[index], baseline)
