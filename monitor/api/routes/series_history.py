"""The route that gives a series' figures over time."""

import time

from fastapi import APIRouter, Response

from monitor.api.dependencies import TheDaemon, as_json, needs
from monitor.api.query_parameters import From, Pairs, To, period, rule_named, series_from
from monitor.engine.history.chart_samples import series_id, trace
from monitor.engine.history.interval_sums import interval_points
from monitor.store.sources.chart_samples import StoredHistory
from monitor.store.sources.interval_sums import StoredIntervals
from rules.core.errors import InputError
from rules.core.quantities import MINUTE, Duration

router = APIRouter(dependencies=[needs("read")], tags=["state"])


@router.get("/v1/history")
def history(
    daemon: TheDaemon,
    constraint: str,
    slice: Pairs,
    last: Duration | None = None,
    start: From = None,
    end: To = None,
    step: Duration | None = None,
) -> Response:
    """One series' verdict, estimate and bounds over time, the oldest first. `last`, `from` and `to` limit it.

    With `step`, each point has the `n`, `estimate` and bounds of the events in that interval alone.
    """
    config = daemon.config
    rule = rule_named(config, constraint)
    values = series_from(config, rule, slice)
    source = config.sources[rule.source]
    if values.keys() != set(fields := rule.slice_names(source)):
        wanted = "&".join(f"slice={field}=VALUE" for field in fields) or "no `slice`"
        raise InputError(f"a series of {rule.name} takes {wanted}")
    id = series_id(rule.identity(source), values)
    now, series = time.time(), {"name": rule.name, "slice": values}
    since, until = period(now, last, start, end)
    if step is None:
        samples = StoredHistory(daemon.database).samples(rule.name, id, since, until)
        return as_json(series | trace(samples, id).as_json())
    if step % MINUTE:
        raise InputError("`step` must be a whole number of minutes")
    cells = StoredIntervals(daemon.database, now).cells(rule.name, [id], step, since, until)
    points = interval_points(cells, step, rule.interval_figure(source))
    return as_json(series | {"points": points.get(id, [])})
