"""Builds the one JSON shape that `replay --json` prints and `/v1/status` serves."""

from collections.abc import Iterable
from typing import Any

from monitor.config import Config
from rules.evaluation.violations_hidden_by_proxy import flag_hidden
from rules.model.statuses_and_incidents import Incident, Status


def ordered_statuses(config: Config, statuses: Iterable[Status]) -> list[Status]:
    """The statuses of all sources in the order of the file, with the notes that link proxies to truth."""
    place = {constraint.name: index for index, constraint in enumerate(config.constraints)}
    ordered = sorted(
        (status for status in statuses if status.name in place),
        key=lambda s: (place[s.name], -s.details.get("excess", 0)),
    )
    return flag_hidden(config.constraints, ordered)


def summary(
    config: Config, statuses: Iterable[Status], incidents: Iterable[Incident], sources: dict[str, Any]
) -> dict[str, Any]:
    about = {
        rule.name: {"description": rule.description, "labels": rule.labels} for rule in config.constraints
    }
    return {
        "constraints": [
            status.as_json() | about[status.name] for status in ordered_statuses(config, statuses)
        ],
        "incidents": [incident.as_json() for incident in incidents],
        "sources": sources,
    }
