"""Flags a new proof if its constraint's `proxy` still holds, which means that the proxy hides it."""

import logging
from dataclasses import replace

from sqlalchemy.exc import SQLAlchemyError

from monitor.config import Config
from monitor.engine.source_pipeline import News, SourcePipeline
from monitor.store.database import Database
from monitor.store.sources import checkpoints
from rules.evaluation.violations_hidden_by_proxy import HIDDEN, flag_hidden
from rules.model.statuses_and_incidents import Status, Transition

log = logging.getLogger(__name__)


def with_proxies(
    database: Database, config: Config, pipeline: SourcePipeline, events: News, now: float
) -> News:
    """The pipeline's events, in which each proof names the proxy that hides it.

    This may load another source's evidence, so call it before the write transaction begins.
    """
    proxy_of = {rule.name: rule.proxy for rule in config.constraints if rule.proxy}
    proofs = {
        index: event
        for index, event in enumerate(events)
        if isinstance(event, Transition) and event.event != "closed" and event.incident.name in proxy_of
    }
    incidents = [proof.incident for proof in proofs.values()]
    violations = [Status(one.name, one.slice, "violated", one.limit) for one in incidents]
    names = {proxy_of[one.name] for one in incidents}
    proxies = [status for name in names for status in _statuses(database, config, pipeline, name, now)]
    flagged = flag_hidden(config.constraints, [*violations, *proxies])
    events = list(events)
    for (index, proof), violation in zip(proofs.items(), flagged, strict=False):
        if HIDDEN in violation.details:
            details = proof.incident.details | {HIDDEN: violation.details[HIDDEN]}
            events[index] = replace(proof, incident=replace(proof.incident, details=details))
    return events


def _statuses(
    database: Database, config: Config, pipeline: SourcePipeline, name: str, now: float
) -> list[Status]:
    """The statuses of the proxy constraint `name`.

    If it belongs to another source, they come from that source's last checkpoint, since another replica may
    be evaluating it.
    """
    rule = config.constraint(name)
    assert rule is not None
    try:
        if name not in pipeline.declared:
            with database.read() as connection:
                parts = checkpoints.load(connection, rule.source, join=False)
            schema = config.sources[rule.source]
            pipeline = SourcePipeline(rule.source, schema, [rule], config.evaluate_every, live=True)
            pipeline.load(parts, now, join=False)
        return pipeline.evaluators[name].status(now) if name in pipeline.evaluators else []
    except SQLAlchemyError:
        raise
    except Exception:  # A missing note must not stop the notice or the kill.
        log.exception("cannot read the evidence of the proxy %s", name)
        return []
