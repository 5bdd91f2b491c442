"""What the charts of one series show."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from monitor.engine.history import Trace
from monitor.web.small_charts import seen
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
    """Steps take the place of all its times."""


def plots(
    scene: ViewModel, rule: Constraint, slice: dict[str, str], since: float, until: float = np.inf
) -> list[Plot]:
    """The estimate first, and then what explains it. Nothing until the series has some history."""
    if rule.name in scene.steps:
        return _by_step(scene, rule, slice)
    own = scene.trace(rule, slice, since, until)
    if np.isfinite(seen(own)).sum() < 2:
        return []
    source = scene.config.sources[rule.source]
    figure = "Estimate" if isinstance(rule, Bounded) else "Value"
    lines = [Line(figure, "own", own.at, seen(own))]
    if source.version and source.version in slice:
        others = [version for version in own.versions if version != slice[source.version]]
        for index, version in enumerate(others[-MAX_OTHER_VERSIONS:]):
            other = scene.trace(rule, slice | {source.version: version}, since, until)
            lines.append(Line(f"{source.version}={version}", f"other other-{index}", other.at, seen(other)))
    lines = [line for line in lines if np.isfinite(line.values).any()]
    start = min(line.at[np.isfinite(line.values)][0] for line in lines)
    frame = Plot("", start, own.at[-1], rule.in_percent(source), [])
    main = replace(
        frame,
        title=f"{figure} over time",
        lines=lines,
        limit=rule.limit,
        band=own if np.isfinite(own.figure("lower")).any() else None,
        incidents=[
            one
            for one in scene.incidents(rule.name, MAX_INCIDENTS)
            if one.slice == slice
            and (one.opened_at or 0) <= frame.until
            and (one.closed_at or np.inf) >= start
        ],
        versions={version: at for version, at in own.versions.items() if at > start},
    )
    if any(one.proof for one in main.incidents):
        main = replace(main, about="The line averages the whole window; a proof may rest on a shorter span.")
    return [main, *_proxy_and_truth(scene, rule, slice, own, frame), *_multiplier(own, frame)]


def _by_step(scene: ViewModel, rule: Constraint, slice: dict[str, str]) -> list[Plot]:
    at, own, *excess = scene.steps[rule.name].of(slice)
    if len(at) < 2:
        return []
    # An incident knows only the step at which it opened, so one that has closed is a mark and no stretch.
    incidents = [
        replace(one, opened_at=one.opened_step, closed_at=None if one.open else one.opened_step)
        for one in scene.incidents(rule.name, MAX_INCIDENTS)
        if one.slice == slice
    ]

    def plot(label: str, values: Floats, limit: Limit) -> Plot:
        lines = [Line(label, "own", at, values)]
        return Plot(f"{label} by step", at[0], at[-1], False, lines, limit, incidents=incidents, stepped=True)

    beyond = (plot("Excess", values, Limit(None, 0.0)) for values in excess)
    return [plot(rule.kind.title(), own, rule.limit), *beyond]


def partner(scene: ViewModel, rule: Constraint, slice: dict[str, str]) -> Status | None:
    """The worst series at the other end of a `proxy` link that agrees with this slice."""
    name = rule.proxy or next((c.name for c in scene.config.constraints if c.proxy == rule.name), "")
    agreeing = (
        one
        for one in scene.series.get(name, ())
        if all(slice.get(field, value) == value for field, value in one.slice.items())
    )
    return next(agreeing, None)


def _proxy_and_truth(
    scene: ViewModel, rule: Constraint, slice: dict[str, str], own: Trace, frame: Plot
) -> list[Plot]:
    frame = replace(frame, title="Proxy and truth")
    if np.isfinite(own.figure("truth")).any():
        lines = [Line(name.title(), name, own.at, seen(own, name)) for name in ("truth", "proxy")]
        return [replace(frame, lines=lines)]
    if not (one := partner(scene, rule, slice)) or not (linked := scene.config.constraint(one.name)):
        return []
    other = scene.trace(linked, one.slice, frame.since, frame.until)
    if not np.isfinite(seen(other)).any():
        return []
    role, other_role = ("truth", "proxy") if rule.proxy else ("proxy", "truth")
    line = Line(f"{one.name} (the {other_role})", other_role, other.at, seen(other))
    if linked.limit != rule.limit:  # so its unit may differ too
        return [replace(frame, title=f"Its {other_role}", lines=[line], limit=one.limit, percent=one.percent)]
    lines = [Line(f"{rule.name} (the {role})", role, own.at, seen(own)), line]
    return [replace(frame, lines=lines, limit=rule.limit)]


def _multiplier(own: Trace, frame: Plot) -> list[Plot]:
    if not (own.figure("multiplier") > 0).any():
        return []
    line = Line("Multiplier", "own", own.at, seen(own, "multiplier"))
    about = "It rises while events run beyond the limit. It is an early warning, and never a proof."
    return [replace(frame, title="Online multiplier", lines=[line], percent=False, about=about)]
