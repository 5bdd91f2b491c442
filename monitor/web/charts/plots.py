"""What the charts of one series show."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from monitor.engine.history import Trace
from monitor.web.charts.lines import with_gaps
from monitor.web.view_model import ViewModel
from rules.core.frame import Floats
from rules.model.constraint import Bounded, Constraint, Limit
from rules.model.verdicts import Incident, Status

MAX_INCIDENTS = 200
MAX_OTHER_VERSIONS = 3
_NO_LIMIT = Limit(None, None)


class Line(NamedTuple):
    label: str
    style: str
    at: Floats
    values: Floats


@dataclass(frozen=True)
class Plot:
    title: str
    since: float
    until: float
    percent: bool
    lines: list[Line]
    limit: Limit = _NO_LIMIT
    band: Trace | None = None
    incidents: list[Incident] = field(default_factory=list)
    versions: dict[str, float] = field(default_factory=dict)
    about: str = ""
    stepped: bool = False
    """Whether the x axis is in training steps. Every time in the plot is then a step."""


def plots(
    view: ViewModel, rule: Constraint, slice: dict[str, str], since: float, until: float = np.inf
) -> list[Plot]:
    """The estimate, followed by the charts that explain it. Empty until the series has some history."""
    if rule.name in view.steps:
        return _by_step(view, rule, slice)
    own = view.trace(rule, slice, since, until)
    if np.isfinite(with_gaps(own)).sum() < 2:
        return []
    source = view.config.sources[rule.source]
    figure = "Estimate" if isinstance(rule, Bounded) else "Value"
    lines = [Line(figure, "own", own.at, with_gaps(own))]
    if source.version and source.version in slice:
        others = [version for version in own.versions if version != slice[source.version]]
        for index, version in enumerate(others[-MAX_OTHER_VERSIONS:]):
            other = view.trace(rule, slice | {source.version: version}, since, until)
            lines.append(
                Line(f"{source.version}={version}", f"other other-{index}", other.at, with_gaps(other))
            )
    lines = [line for line in lines if np.isfinite(line.values).any()]
    start = min(line.at[np.isfinite(line.values)][0] for line in lines)
    # What all charts of this series have in common.
    base = Plot("", start, own.at[-1], rule.in_percent(source), [])
    main = replace(
        base,
        title=f"{figure} over time",
        lines=lines,
        limit=rule.limit,
        band=own if np.isfinite(own.figure("lower")).any() else None,
        incidents=[
            one
            for one in view.incidents(rule.name, MAX_INCIDENTS)
            if one.slice == slice
            and (one.opened_at or 0) <= base.until
            and (one.closed_at or np.inf) >= start
        ],
        versions={version: at for version, at in own.versions.items() if at > start},
    )
    if any(one.proof for one in main.incidents):
        main = replace(main, about="The line averages the whole window; a proof may rest on a shorter span.")
    return [main, *_proxy_and_truth(view, rule, slice, own, base), *_multiplier(own, base)]


def _by_step(view: ViewModel, rule: Constraint, slice: dict[str, str]) -> list[Plot]:
    at, own, *excess = view.steps[rule.name].of(slice)
    if len(at) < 2:
        return []
    # An incident records only the step at which it opened, so a closed one is drawn as a line, not an area.
    incidents = [
        replace(one, opened_at=one.opened_step, closed_at=None if one.open else one.opened_step)
        for one in view.incidents(rule.name, MAX_INCIDENTS)
        if one.slice == slice
    ]

    def plot(label: str, values: Floats, limit: Limit) -> Plot:
        lines = [Line(label, "own", at, values)]
        return Plot(f"{label} by step", at[0], at[-1], False, lines, limit, incidents=incidents, stepped=True)

    beyond = (plot("Excess", values, Limit(None, 0.0)) for values in excess)
    return [plot(rule.kind.title(), own, rule.limit), *beyond]


def partner(view: ViewModel, rule: Constraint, slice: dict[str, str]) -> Status | None:
    """The worst matching series of the constraint that is linked to this one by `proxy`."""
    name = rule.proxy or next((c.name for c in view.config.constraints if c.proxy == rule.name), "")
    agreeing = (
        one
        for one in view.series.get(name, ())
        if all(slice.get(field, value) == value for field, value in one.slice.items())
    )
    return next(agreeing, None)


def _proxy_and_truth(
    view: ViewModel, rule: Constraint, slice: dict[str, str], own: Trace, base: Plot
) -> list[Plot]:
    base = replace(base, title="Proxy and truth")
    if np.isfinite(own.figure("truth")).any():
        lines = [Line(name.title(), name, own.at, with_gaps(own, name)) for name in ("truth", "proxy")]
        return [replace(base, lines=lines)]
    if not (one := partner(view, rule, slice)) or not (linked := view.config.constraint(one.name)):
        return []
    other = view.trace(linked, one.slice, base.since, base.until)
    if not np.isfinite(with_gaps(other)).any():
        return []
    role, other_role = ("truth", "proxy") if rule.proxy else ("proxy", "truth")
    line = Line(f"{one.name} (the {other_role})", other_role, other.at, with_gaps(other))
    if linked.limit != rule.limit:  # so its unit may differ too
        return [replace(base, title=f"Its {other_role}", lines=[line], limit=one.limit, percent=one.percent)]
    lines = [Line(f"{rule.name} (the {role})", role, own.at, with_gaps(own)), line]
    return [replace(base, lines=lines, limit=rule.limit)]


def _multiplier(own: Trace, base: Plot) -> list[Plot]:
    if not (own.figure("multiplier") > 0).any():
        return []
    line = Line("Multiplier", "own", own.at, with_gaps(own, "multiplier"))
    about = "It rises while events are beyond the limit. It is an early warning, not a proof."
    return [replace(base, title="Online multiplier", lines=[line], percent=False, about=about)]
