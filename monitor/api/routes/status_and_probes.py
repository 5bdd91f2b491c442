"""Read-only routes: the status, incidents and multipliers, and the liveness and readiness probes."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response

from monitor.api.dependencies import TheDaemon, as_json, incident_with_key, needs
from monitor.api.query_parameters import Pairs, rule_named, series_from
from monitor.config.reload_settings_snapshot import ReloadSettings
from monitor.daemon.read_kept_events import completeness
from monitor.model.slice_matching import within
from rules.core.errors import InputError
from rules.spec.settings_base import Name, unknown

router = APIRouter(dependencies=[needs("read")], tags=["state"])
probes = APIRouter(tags=["probes"])


@router.get("/v1/status")
def status(daemon: TheDaemon) -> Response:
    """Every series' verdict, open and recent incidents, and each source's counts."""
    return as_json(daemon.summary())


@router.get("/v1/outline")
def outline(daemon: TheDaemon) -> Response:
    """The running constraints, switches and kept fields, which `guardband check` compares with a file."""
    config = daemon.config
    kept = {source: completeness(daemon.database, config, source) for source in config.sources}
    return as_json(ReloadSettings.of(config).model_dump(mode="json") | {"kept": kept})


@router.get("/v1/incidents")
def incidents(
    daemon: TheDaemon,
    state: Literal["open", "closed", "all"] = "all",
    constraint: Name | None = None,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 1_000,
    offset: Annotated[int, Query(ge=0, lt=2**31)] = 0,
) -> Response:
    """Incidents, the newest first."""
    wanted = None if state == "all" else state == "open"
    found = daemon.incidents(open=wanted, name=constraint, limit=limit, offset=offset)
    return as_json({"incidents": [incident.as_json() for incident in found]})


@router.get("/v1/incidents/{key}")
def incident(daemon: TheDaemon, key: str) -> Response:
    """One incident."""
    return as_json(incident_with_key(daemon, key).as_json())


@router.get("/v1/multipliers")
def multipliers(daemon: TheDaemon, slice: Pairs, constraint: str | None = None) -> Response:
    """The online Lagrange multiplier of each series that has one. `constraint` and `slice` choose some."""
    config, wanted = daemon.config, {}
    if constraint is not None:
        rule = rule_named(config, constraint)
        wanted, fields = series_from(config, rule, slice), rule.slice_names(config.sources[rule.source])
        if strange := sorted(wanted.keys() - fields):
            raise InputError(f"{rule.name} is not sliced that way: {unknown('field', strange[0], fields)}")
    elif slice:
        raise InputError("`slice` needs a `constraint`")
    found = [
        {"name": series.name, "slice": series.slice, "verdict": series.verdict}
        | series.details["online_multiplier"]
        for series in daemon.statuses()
        if "online_multiplier" in series.details
        and constraint in (None, series.name)
        and within(series.slice, wanted)
    ]
    return as_json({"multipliers": found})


@probes.get("/healthz")
async def healthz() -> Response:
    """200 while the process serves."""
    return as_json({"status": "ok"})


@probes.get("/readyz")
async def readyz(daemon: TheDaemon) -> Response:
    """200 once started, even if the store fails later, so that the model's Pod stays in service."""
    return as_json({"status": "ready"}) if daemon.ready else as_json({"status": "waiting for the store"}, 503)
