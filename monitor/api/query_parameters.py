"""Reads the constraint, slice and period that a request to the API or for a page names."""

from datetime import UTC, datetime
from typing import Annotated

from fastapi import Query
from starlette.datastructures import QueryParams

from monitor.config import Config
from monitor.config.requested_slice_normalisation import rule_spellings
from monitor.model.errors import NotFound
from monitor.model.slice_matching import split_pair
from rules.core.errors import InputError
from rules.core.quantities import LONGEST
from rules.model.constraint import Constraint
from rules.spec.canonical_values import spell_slice
from rules.spec.settings_base import unknown

Pairs = Annotated[list[str], Query(default_factory=list, description="FIELD=VALUE, once for each field.")]
From = Annotated[datetime | None, Query(alias="from")]
To = Annotated[datetime | None, Query(alias="to")]


def rule_named(config: Config, name: str) -> Constraint:
    if rule := config.constraint(name):
        return rule
    raise NotFound(unknown("constraint", name[:100], [rule.name for rule in config.constraints]))


def series_from(config: Config, rule: Constraint, pairs: list[str]) -> dict[str, str]:
    """Parse a slice of this constraint, with its values normalised as its series' are."""
    return spell_slice(slice_from(pairs), rule_spellings(config, [rule]))


def slice_from(pairs: list[str]) -> dict[str, str]:
    """Parse a slice that is written as `?slice=model=v2&slice=region=eu`."""
    values = {field: value for field, equals, value in map(split_pair, pairs) if equals}
    if len(values) != len(pairs):
        raise InputError("write each field of a slice once, as in slice=model=v2")
    return values


def slice_in_query(query: QueryParams) -> dict[str, str]:
    """Parse a slice that is the whole query, as in `?model=v2&region=eu`."""
    if len(query.multi_items()) != len(query):
        raise InputError("a slice has one value for each field, and this repeats one")
    return dict(query)


def period(
    now: float, last: float | None, start: datetime | None, end: datetime | None
) -> tuple[float, float]:
    """Convert a request's `last`, `from` and `to` to a start and an end, in seconds since the epoch."""
    if start and end and _seconds(start) >= _seconds(end):
        raise InputError("`from` must be before `to`")
    since = max(now - last if last else 0, _seconds(start) if start else 0)
    return since, _seconds(end) if end else now + LONGEST


def _seconds(moment: datetime) -> float:
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
