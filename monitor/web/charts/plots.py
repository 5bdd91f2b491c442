"""Chooses which charts a series gets, and the lines, limits and incidents that each shows."""

import math
from dataclasses import dataclass, field, replace
from operator import itemgetter

import numpy as np

from monitor.engine.history.chart_samples import MAX_VERSIONS, Trace
from monitor.presentation.phrases import show_moment
from monitor.store.sources.past_limits import LimitEdit
from monitor.web.charts.line_data import Line, by_interval, fitting_intervals, sampled
from monitor.web.time_range import ChartRange
from monitor.web.view_model import ViewModel
from rules.core.frame import Floats
from rules.core.quantities import DAY, show_duration
from rules.model.compared_constraint import Compared
from rules.model.constraint import Constraint, Limit
from rules.model.statuses_and_incidents import Incident, Status

MAX_INCIDENTS = 200
MAX_OTHER_VERSIONS = 3
SPARKLINE_INTERVALS = 48

Span = tuple[float, float]


@dataclass(frozen=True)
class Plot:
    title: str
    since: float
    until: float
    percent: bool
    lines: list[Line]
    """The first is the main one, and is drawn with its bounds."""
    limits: list[LimitEdit] = field(default_factory=list)
    """The limit's values over time, the oldest first. The first is also drawn before the time it was set."""
    traffic: Line | None = None
    proofs: list[Span] = field(default_factory=list)
    incidents: list[Span] = field(default_factory=list)
    versions: dict[str, float] = field(default_factory=dict)
    about: str = ""
    stepped: bool = False
    """Whether the x axis is in training steps. Every time in the plot is then a step."""


def plots(view: ViewModel, rule: Constraint, slice: dict[str, str], stretch: ChartRange) -> list[Plot]:
    """A series' charts: first its own figure, then any of its proxy and multiplier. Empty without history."""
    if rule.name in view.steps:
        return _by_step(view, rule, slice)
    trace = view.trace(rule, slice, stretch.since, stretch.until)
    window = sampled("Latest reading" if rule.sparse else "Whole window", "window", trace)
    own, others, versions = _versions_by_interval(view, rule, slice, stretch, trace)
    starts = [line.at[0] for line in (own, *others) if len(line.at)]
    starts += window.at[np.isfinite(window.values)][:1].tolist()
    if not len(own.at) and not window.known:
        return []
    since = stretch.since if stretch.exact else max(stretch.since, min(starts))
    percent = rule.in_percent(view.config.source_of(rule))
    # What all charts of this series have in common.
    base = Plot("", since, max(stretch.until, since + 1), percent, [])
    incidents = [one for one in view.incidents(rule.name, MAX_INCIDENTS) if one.slice == slice]
    traffic = Line("Events", "traffic", own.at, own.n, own.step) if own.n is not None and len(own.n) else None
    new_versions = {name: at for name, at in versions.items() if at > since}
    annotated = replace(_with_incidents(base, incidents, own), traffic=traffic, versions=new_versions)
    found = _own_figure(view, rule, annotated, [own, *others], window)
    more = *_proxy_and_truth(view, rule, slice, own, trace, base), *_multiplier(trace, base)
    return [*found, *(plot for plot in more if _worth_drawing(plot.lines[0], base))]


def _own_figure(view: ViewModel, rule: Constraint, base: Plot, lines: list[Line], window: Line) -> list[Plot]:
    """The charts of a series' own figure. `lines` are its figures by interval, with its own line first.

    `window` is the figure over the whole window. It shares the chart if the limit applies to each interval,
    and gets a second chart if the limit applies only to the window. With no figure by interval, it is the
    only chart.
    """
    own, limits = lines[0], view.limits(rule)
    of_window = replace(
        base, title="Over the whole window", lines=[window._replace(style="own")], limits=limits
    )
    if not own.known:
        return [replace(of_window, about=_about_window(window, own, base))]
    title = f"In each interval of {show_duration(own.step)}"
    main = replace(base, title=title, lines=lines, percent=view.intervals_in_percent(rule))
    is_total = view.interval_figure(rule).is_total
    if is_total and own.at[-1] + own.step > (view.now or math.inf):
        main = replace(main, about="The last interval is not over, so its total may still grow. ")
    if limit_applies(view, rule):
        return [
            replace(main, lines=[*lines, window] if _worth_drawing(window, base) else lines, limits=limits)
        ]
    if not limits:
        return [main]
    about = main.about if is_total else "The line is this slice's own figure, and no comparison. "
    main = replace(main, about=f"{about}The limit is on the {rule.measure()} over the whole window.")
    return [main, replace(of_window, traffic=None)] if _worth_drawing(window, base) else [main]


def _about_window(window: Line, own: Line, plot: Plot) -> str:
    """The caption of a window's chart. It explains a missing line, which could be mistaken for health."""
    about = "This figure is not kept by interval, so each point covers a window."
    if not window.known:
        return f"{about} There is no line, since none was recorded in this stretch."
    start = window.at[np.isfinite(window.values)][0]
    if len(own.at) and start > max(plot.since, own.at[0]) + own.step:
        when = show_moment(start, "%Y-%m-%d %H:%M UTC")
        return f"{about} The line starts at {when}: none was recorded for the events before."
    return about


def sparkline(view: ViewModel, rule: Constraint, slice: dict[str, str], since: float) -> Plot | None:
    """A small plot with only the series' line and its limit. None if there is too little to draw."""
    limits, until = [LimitEdit(0, rule.limit)], view.now or 0
    if steps := view.steps.get(rule.name):
        at, values, *_ = steps.of(slice)
        line, until = Line("", "own", at, values, unbroken=True), at[-1] if len(at) else 0
    else:
        id = view.series_id(rule, slice)
        found, step = fitting_intervals(view, rule, [id], ChartRange(since, until), SPARKLINE_INTERVALS)
        line = by_interval("", "own", found, id, step)
        if not line.known:
            line = sampled("", "own", view.trace(rule, slice, since))
            # Draw nothing if the samples cover less than half of the time that has events, as after a
            # backfill. A few minutes of samples would look like a whole day without change.
            if line.known and len(found.at) and until - line.at[0] < (until - found.at[0] - step) / 2:
                return None
        elif not limit_applies(view, rule):
            limits = []
            if view.interval_figure(rule).is_total:
                # The total of an interval that is not over would look like a fall.
                until = until // step * step
                over = line.at < until
                line = Line("", "own", line.at[over], line.values[over], step)
    if not line.known or until <= line.at[0]:
        return None
    title = "The readings by step" if steps else f"The last {show_duration(until - line.at[0])}"
    return Plot(title, line.at[0], until, False, [line._replace(bounds=None)], limits, stepped=bool(steps))


def limit_applies(view: ViewModel, rule: Constraint) -> bool:
    """Whether the figure of a single interval can be compared with the constraint's limit.

    It cannot if it is a total or one group's figure, or if the limit is on a difference from a baseline.
    """
    compared = isinstance(rule, Compared) and rule.compared_with
    figure = view.interval_figure(rule)
    return not (compared or figure.is_total or figure.of_one_group)


def partner(view: ViewModel, rule: Constraint, slice: dict[str, str]) -> Status | None:
    """The worst matching series of the constraint that is linked to this one by `proxy`."""
    name = rule.proxy or next((c.name for c in view.config.constraints if c.proxy == rule.name), "")
    agreeing = (
        one
        for one in view.series.get(name, ())
        if all(slice.get(field, value) == value for field, value in one.slice.items())
    )
    return next(agreeing, None)


def _worth_drawing(line: Line, plot: Plot) -> bool:
    """Whether a line spans over 1% of the plot. Just after a backfill, a window's samples do not."""
    at = line.at[np.isfinite(line.values)]
    return bool(len(at) and at[-1] + line.step - at[0] > (plot.until - plot.since) / 100)


def _versions_by_interval(
    view: ViewModel, rule: Constraint, slice: dict[str, str], stretch: ChartRange, trace: Trace
) -> tuple[Line, list[Line], dict[str, float]]:
    """Build the lines that compare a series with other versions of the model.

    Returns the series' own line, the lines of the same slice in the newest other versions, and the time at
    which each new version's events begin.
    """
    key = view.config.source_of(rule).version or ""
    own = slice.get(key, "")
    ids = {own: view.series_id(rule, slice)}
    if key in slice:
        present = (one.slice[key] for one in view.series.get(rule.name, ()) if key in one.slice)
        names = dict.fromkeys([*trace.versions, *present])
        ids |= {name: view.series_id(rule, slice | {key: name}) for name in [*names][-MAX_VERSIONS:]}
    found, step = fitting_intervals(view, rule, [*ids.values()], stretch)
    lines = {name: by_interval(f"{key}={name}", "own", found, id, step) for name, id in ids.items()}
    if key not in slice:
        return lines[own]._replace(label="Each interval"), [], {}
    starts = [(name, line.at[0]) for name, line in lines.items() if len(line.at)]
    began = dict(sorted(starts, key=itemgetter(1)))
    newest = [name for name in began if name != own and lines[name].known][-MAX_OTHER_VERSIONS:]
    others = [lines[name]._replace(style=f"other other-{index}") for index, name in enumerate(newest)]
    # A version that had events before this stretch is not new.
    if any(at > stretch.since for at in began.values()):
        earlier = view.intervals.cells(rule.name, [*ids.values()], DAY, 0, stretch.since // DAY * DAY)
        began = {name: at for name, at in began.items() if ids[name] not in earlier["id"]}
    return lines[own], others, began


def _with_incidents(plot: Plot, incidents: list[Incident], own: Line) -> Plot:
    def event_time(judged: float) -> float:
        """The time of a judgement, or the end of the last interval with events if that came earlier."""
        before = own.at[own.at <= judged]
        return min(judged, before[-1] + own.step) if len(before) else judged

    proofs = [
        (found.proof.since, event_time(found.at))
        for one in incidents
        for found in one.history
        if found.proof and found.proof.since and found.at
    ]
    lasting = [(event_time(one.opened_at), one.closed_at or math.inf) for one in incidents if one.opened_at]
    return replace(plot, proofs=_merged(proofs, plot), incidents=_merged(lasting, plot))


def _merged(spans: list[Span], plot: Plot) -> list[Span]:
    """The spans that the plot shows, with those that overlap made one."""
    joined: list[Span] = []
    for start, end in sorted(span for span in spans if span[0] <= plot.until and span[1] >= plot.since):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        else:
            joined.append((start, end))
    return joined


def _by_step(view: ViewModel, rule: Constraint, slice: dict[str, str]) -> list[Plot]:
    at, own, *excess = view.steps[rule.name].of(slice)
    if len(at) < 2:
        return []
    # An incident records only the step at which it opened, so a closed one is drawn as a line, not an area.
    incidents = [
        (one.opened_step, math.inf if one.open else one.opened_step)
        for one in view.incidents(rule.name, MAX_INCIDENTS)
        if one.slice == slice and one.opened_step is not None
    ]

    def plot(label: str, values: Floats, limit: Limit) -> Plot:
        lines = [Line(label, "own", at, values, unbroken=True)]
        limits = [LimitEdit(0, limit)] if limit.sides else []
        return Plot(
            f"{label} by step", at[0], at[-1], False, lines, limits, incidents=incidents, stepped=True
        )

    beyond = (plot("Excess", values, Limit(None, 0.0)) for values in excess)
    return [plot(rule.kind.title(), own, rule.limit), *beyond]


def _proxy_and_truth(
    view: ViewModel, rule: Constraint, slice: dict[str, str], own: Line, trace: Trace, base: Plot
) -> list[Plot]:
    base = replace(base, title="Proxy and truth")
    if np.isfinite(trace.figure("truth")).any():
        lines = [sampled(name.title(), name, trace, name) for name in ("truth", "proxy")]
        return [replace(base, lines=lines, about="Each point covers a whole window.")]
    if not (one := partner(view, rule, slice)) or not (linked := view.config.constraint(one.name)):
        return []
    role, other_role = ("truth", "proxy") if rule.proxy else ("proxy", "truth")
    id, label = view.series_id(linked, one.slice), f"{one.name} (the {other_role})"
    found = view.by_interval(linked, [id], own.step, base.since, base.until)
    line = by_interval(label, other_role, found, id, own.step)._replace(bounds=None)
    if not line.known:
        return []
    limits = view.limits(linked) if limit_applies(view, linked) else []
    if linked.limit != rule.limit or not own.known:  # Then its unit may differ too.
        return [replace(base, title=f"Its {other_role}", lines=[line], limits=limits, percent=one.percent)]
    own = own._replace(label=f"{rule.name} (the {role})", style=role, bounds=None)
    return [replace(base, lines=[own, line], limits=limits)]


def _multiplier(trace: Trace, base: Plot) -> list[Plot]:
    if not (trace.figure("multiplier") > 0).any():
        return []
    line = sampled("Multiplier", "own", trace, "multiplier")
    about = "It rises while events are beyond the limit. It is an early warning, not a proof."
    return [replace(base, title="Online multiplier", lines=[line], percent=False, about=about)]
