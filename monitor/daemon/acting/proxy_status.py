"""Whether a proxy hid a violation when it was proved. The proxy may belong to another source and replica."""

import logging
from dataclasses import replace
from typing import TYPE_CHECKING

import sqlalchemy as sa
from sqlalchemy.exc import SQLAlchemyError

from monitor.engine.source_pipeline import News, SourcePipeline
from monitor.store.sources import checkpoints
from rules.evaluation.proxy_link import HIDDEN, flag_hidden
from rules.model.verdicts import Status, Transition

if TYPE_CHECKING:
    from monitor.config import Config

log = logging.getLogger(__name__)


def with_proxies(connection: sa.Connection, config: "Config", news: News, now: float) -> News:
    """The news, in which a new proof names the proxy that still holds."""
    links = {rule.name: rule.proxy for rule in config.constraints if rule.proxy}
    proofs = [
        (index, item, Status(item.incident.name, item.incident.slice, "violated", item.incident.limit))
        for index, item in enumerate(news)
        if isinstance(item, Transition) and item.event != "closed" and item.incident.name in links
    ]
    names = {links[truth.name] for _, _, truth in proofs}
    proxies = [status for name in names for status in _stored(connection, config, name, now)]
    flagged = flag_hidden(config.constraints, [*(truth for _, _, truth in proofs), *proxies])
    news = list(news)
    for (index, item, _), truth in zip(proofs, flagged, strict=False):
        if HIDDEN in truth.details:
            details = item.incident.details | {HIDDEN: truth.details[HIDDEN]}
            news[index] = replace(item, incident=replace(item.incident, details=details))
    return news


def _stored(connection: sa.Connection, config: "Config", name: str, now: float) -> list[Status]:
    rule = config.constraint(name)
    assert rule is not None
    try:
        pipeline = SourcePipeline(
            rule.source, config.sources[rule.source], [rule], config.evaluate_every, live=True
        )
        pipeline.load(checkpoints.load(connection, rule.source, join=False), now, join=False)
        return pipeline.status(now)
    except SQLAlchemyError:
        raise
    except Exception:  # A remark must not keep a page or a kill from going out.
        log.exception("cannot read the evidence of the proxy %s", name)
        return []
