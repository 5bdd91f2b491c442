"""A series' figures over time."""

import math
import time
from typing import Annotated

from fastapi import APIRouter, Query, Response

from monitor.api.dependencies import TheDaemon, as_json, needs
from monitor.config import Config
from monitor.config.spellings import rule_spellings
from monitor.engine.history import series_id, trace
from monitor.model.errors import NotFound
from monitor.model.slices import split_pair
from monitor.store.sources.history import StoredHistory
from rules.core.errors import InputError
from rules.core.quantities import Duration
from rules.model.constraint import Constraint
from rules.spec.settings import unknown
from rules.spec.spelling import spell_slice

router = APIRouter(dependencies=[needs("read")], tags=["state"])

Pairs = Annotated[list[str], Query(default_factory=list, description="FIELD=VALUE, once for each field.")]


@router.get("/v1/history")
def history(daemon: TheDaemon, constraint: str, slice: Pairs, last: Duration | None = None) -> Response:
    """One series' verdict, estimate and bounds over time, the oldest first; `last=7d` limits how far back."""
    config = daemon.config
    rule = rule_named(config, constraint)
    values = series_from(config, rule, slice)
    source = config.sources[rule.source]
    if values.keys() != set(fields := rule.slice_names(source)):
        wanted = "&".join(f"slice={field}=VALUE" for field in fields) or "no `slice`"
        raise InputError(f"a series of {rule.name} takes {wanted}")
    id = series_id(rule.identity(source), values)
    samples = StoredHistory(daemon.database).samples(
        rule.name, id, time.time() - last if last else 0, math.inf
    )
    return as_json({"name": rule.name, "slice": values} | trace(samples, id).as_json())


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
