"""Ninety simulated days through live pipelines and a real store, in which nothing keeps its name for long."""

import gc
import sys
import types

import numpy as np
import pyarrow as pa
import yaml

from monitor.daemon.shared_services import Services
from monitor.engine.source_pipeline import new_pipeline
from monitor.model.feeds_and_deliveries import Delivery, stamped
from monitor.store import retention
from monitor.store.acting import audit_log
from monitor.store.migrate import migrate
from monitor.store.sources import chart_samples, checkpoints
from rules.core.quantities import DAY
from rules.kinds import KINDS
from rules.model.statuses_and_incidents import Transition
from tests.support.acting import configured
from tests.support.engine import START, batch
from tests.support.kind_examples import EXAMPLES, has_bounds

DAYS, TICKS, EVENTS = 90, 1, 400  # ticks in a day, and events of each source in a tick
RULES = yaml.safe_load("""
evaluate_every: 1d
retention: {incidents: 10d}
x-source: &source
  type: http
  id: id
  time: ts
  version: model
  remember_ids: 2d
  fields:
    {model: text, group: text, user: text, score: {type: number, range: [0, 1]}, load: number, lam: number}
x-bounded: &bounded {source: chat, window: 3d, false_alarm: 1% per 3d}
sources:
  chat:
    <<: *source
    on_repeat: replace
    truth: {fields: {bad: bool, label: bool}, sampling: random, within: 1d}
  audited:
    <<: *source
    truth: {fields: {bad: bool}, sampling: audit, per_day: 200, guided_by: score, within: 1d}
constraints:
  - {<<: *bounded, name: a, mean: score, at_most: 0.4, by: group, unit: user, hard: true, kill: serving}
  - {<<: *bounded, name: b, mean: score, at_most: 0.9, by: user, max_slices: 50}
  - {<<: *bounded, name: c, mean: bad, at_most: 0.4, source: audited}
switches:
  serving: {mode: dry_run}
""")
RULES["constraints"] += [
    {"name": name.replace(" ", "-"), "source": "chat"}
    | example.keys
    | example.in_soak
    | {"window": "3d"}
    | ({"false_alarm": "1% per 3d"} if has_bounds(name) else {})
    for name, example in EXAMPLES.items()
]


def traffic(rng, tick, now):
    """A version lasts three days, and every third is bad. A group lasts two, and a user one tick."""
    version = tick // (3 * TICKS)
    sick = version % 3 == 2
    return {
        "id": [f"{tick:03}-{n}" for n in [*range(EVENTS - 5), *range(5)]],
        "ts": now - np.sort(rng.uniform(1, DAY / TICKS, EVENTS))[::-1],
        "model": [f"v{version:02}"] * EVENTS,
        "group": [f"t{tick // TICKS + n:02}" for n in rng.integers(2, size=EVENTS)],
        "user": [f"u{tick:03}-{n}" for n in rng.integers(150, size=EVENTS)],
        "score": rng.uniform(0, 0.4, EVENTS) + 0.6 * sick,
        "load": rng.uniform(0.5, 1.5, EVENTS) + 2 * sick,
        "lam": 1 + sick * (tick + np.arange(EVENTS) / EVENTS),
    }


def held(root):
    """The bytes that an object keeps alive."""
    seen, waiting, total = set(), [root], 0
    while waiting:
        one = waiting.pop()
        if id(one) not in seen and not isinstance(one, type | types.ModuleType | types.FunctionType):
            seen.add(id(one))
            total += sys.getsizeof(one)
            waiting += [one.base] if isinstance(one, np.ndarray) else gc.get_referents(one)
    return total


def judge(services, pipeline, deliveries, now):
    """One tick, as the daemon commits it. A person resolves what has been open for four days."""
    feeds = services.feeds[pipeline.name]
    pipeline.take(
        [
            Delivery(feed, stamped(batch(rows, feeds[feed]).frame, feed, now - 1), now - 1)
            for feed, rows in deliveries.items()
        ]
    )
    news = pipeline.tick(now)
    news += [
        pipeline.resolve(one.key, now, "seen")
        for one in pipeline.incidents()
        if one.opened_at < now - 4 * DAY
    ]
    samples = chart_samples.due(services.database, pipeline, now)
    with services.database.write() as connection:
        checkpoints.save(connection, pipeline.name, pipeline.dump())
        services.acting.respond(connection, pipeline.name, news, now, False)
        chart_samples.record(connection, samples)
    return [one.incident.name for one in news if isinstance(one, Transition) and one.event == "opened"]


def test_memory_and_the_store_level_off_over_90_days(tmp_path, monkeypatch):
    # Both have a fixed size, which this little traffic would take all 90 days to fill.
    monkeypatch.setattr("monitor.engine.join.audit_sampler.MAX_EXAMPLES", 1000)
    monkeypatch.setattr("monitor.engine.join.deliveries_to_signed_rows.SPARE_IDS", 2000)
    config, rng = configured(tmp_path, RULES), np.random.default_rng(0)
    assert {rule.kind for rule in config.constraints} == set(KINDS)
    services = Services(config, "local")
    migrate(services.database)
    pipelines = {name: new_pipeline(config, name) for name in config.sources}
    to_label, opened, sizes = {name: [] for name in pipelines}, set(), {}
    for tick in range(DAYS * TICKS):
        now = START + (tick + 1) * DAY / TICKS
        events = traffic(rng, tick, now)
        for name, pipeline in pipelines.items():
            ids = [*to_label[name], f"never-sent-{tick}"]
            bad = rng.random(len(ids)) < 0.2
            labels = {"id": ids, "bad": bad, "label": bad}
            opened.update(judge(services, pipeline, {"events": events, "labels": labels}, now))
        leased = pipelines["audited"].joiner.lease(100, now)
        to_label = {"chat": events["id"][::2], "audited": [one["id"] for one in leased[5:]]}
        if tick % TICKS == 0:
            retention.prune(services.database, config.retention, now)
            with services.database.write() as connection:
                audit_log.prune(connection, now - config.retention.incidents)
            with services.database.read() as connection:
                parts = {name: checkpoints.load(connection, name, join=True) for name in pipelines}
                found = {"store": retention.size(connection), "arrow": pa.total_allocated_bytes()}
            for name, pipeline in pipelines.items():
                found[f"{name} parts"] = len(parts[name])
                found[f"{name} saved"] = sum(map(len, parts[name].values()))
                found[f"{name} join"] = held(pipeline.joiner)
                found |= {f"watch {key}": held(evaluator) for key, evaluator in pipeline.evaluators.items()}
            for what, size in found.items():
                sizes.setdefault(what, []).append(size)
    services.database.close()

    assert opened >= {"a", "quantile", "divergence", "never", "total", "value", "kkt"}
    assert all(pipeline.counts()["labels"]["joined"] > 5000 for pipeline in pipelines.values())
    # Whatever grows with time would be half as large again in the third month as in the second.
    months = {what: [int(max(month)) for month in np.array_split(some, 3)] for what, some in sizes.items()}
    assert not {what: peaks for what, peaks in months.items() if peaks[2] > 1.15 * peaks[1]}
