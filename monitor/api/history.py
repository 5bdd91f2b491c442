"""A series' figures over time."""

import time
from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, Query, Response

from monitor.api.dependencies import TheDaemon, as_json, needs
from monitor.config import Config
from monitor.config.slice_spelling import rule_spellings
from monitor.engine.history.intervals import interval_points
from monitor.engine.history.samples import series_id, trace
from monitor.model.errors import NotFound
from monitor.model.slices import split_pair
from monitor.store.sources.history import StoredHistory
from monitor.store.sources.intervals import StoredIntervals
from rules.core.errors import InputError
from rules.core.quantities import LONGEST, MINUTE, Duration
from rules.model.constraint import Constraint
from rules.spec.settings import unknown
from rules.spec.spelling import spell_slice

router = APIRouter(dependencies=[needs("read")], tags=["state"])

Pairs = Annotated[list[str], Query(default_factory=list, description="FIELD=VALUE, once for each field.")]


@router.get("/v1/history")
def history(
    daemon: TheDaemon,
    constraint: str,
    slice: Pairs,
    last: Duration | None = None,
    start: Annotated[datetime | None, Query(alias="from")] = None,
    end: Annotated[datetime | None, Query(alias="to")] = None,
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
    return as_json(
        series | {"points": interval_points(cells, step, rule.interval_figure(source)).get(id, [])}
    )


def period(
    now: float, last: float | None, start: datetime | None, end: datetime | None
) -> tuple[float, float]:
    """The times between which a request's `last`, `from` and `to` ask for figures."""
    if start and end and _seconds(start) >= _seconds(end):
        raise InputError("`from` must be before `to`")
    since = max(now - last if last else 0, _seconds(start) if start else 0)
    return since, _seconds(end) if end else now + LONGEST


def _seconds(moment: datetime) -> float:
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def rule_named(config: Config, name: str) -> Constraint:
    if rule := config.constraint(name):
        return rule
    raise NotFound(unknown("constraint", name[:100], [rule.name for rule in config.constraints]))


def series_from(config: Config, rule: Constraint, pairs: list[str]) -> dict[str, str]:
    """Parse a slice of this constraint, with its values normalised as its series' are."""
    return spell_slice(slice_from(pairs), rule_spellings(config, [rule]))


def slice_from(pairs: list[str]) -> dict[str, str]:
    values = {field: value for field, equals, value in map(split_pair, pairs) if equals}
    if len(values) != len(pairs):
        raise InputError("write each field of a slice once, as in slice=model=v2")
    return values
