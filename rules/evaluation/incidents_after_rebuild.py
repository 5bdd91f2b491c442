"""Relates the series of a constraint that was rebuilt to the incidents of what it measured before.

Two slices overlap if they agree in the fields that both have.
"""

from collections.abc import Iterator, Mapping, Sequence

from rules.model.constraint import Constraint
from rules.model.statuses_and_incidents import Incident

Slice = Mapping[str, str]


def as_proved(rule: Constraint, slice: Slice) -> Constraint:
    """The constraint without any `by` that was added after an incident of this slice had opened."""
    by = tuple(name for name in slice if name in rule.by)
    return rule if len(by) == len(rule.by) else rule.model_copy(update={"by": by})


def outlasting(rule: Constraint, slice: Slice) -> Constraint | None:
    """The constraint that keeps judging this slice's incident after a `by` was added; None if none was."""
    wider = as_proved(rule, slice)
    return None if wider is rule else wider


def overlapping(old: Sequence[Incident], new: Mapping[int, Incident]) -> Iterator[tuple[Incident, list[int]]]:
    """Each old incident, with the series of the new ones that overlap it, the worst first."""
    worst_first = sorted(new, key=lambda series: -new[series].limit.excess(new[series].estimate or 0))
    fields = new[worst_first[0]].slice if new else {}
    indexes: dict[tuple[str, ...], dict[tuple[str, ...], list[int]]] = {}
    for incident in old:
        if (shared := tuple(name for name in incident.slice if name in fields)) not in indexes:
            index = indexes[shared] = {}
            for series in worst_first:
                index.setdefault(tuple(new[series].slice[name] for name in shared), []).append(series)
        yield incident, indexes[shared].get(tuple(incident.slice[name] for name in shared), [])


def restarted_by(resolved: Incident, slice: Slice, still_open: Sequence[Incident]) -> bool:
    """Whether resolving the incident `resolved` also discards the evidence that `slice` had by then.

    A slice within the resolved one is always restarted. Any other slice that overlaps it is restarted only if
    it overlaps none of the incidents in `still_open`.
    """
    if resolved.slice.items() <= slice.items():
        return True
    return _overlap(resolved.slice, slice) and not any(_overlap(one.slice, slice) for one in still_open)


def _overlap(one: Slice, other: Slice) -> bool:
    return all(other.get(name, value) == value for name, value in one.items())
