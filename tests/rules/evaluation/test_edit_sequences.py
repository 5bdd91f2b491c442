"""Under any sequence of edits, pauses and resolves, a restart changes nothing, whatever the kind."""

import numpy as np
import pytest

from monitor.model.feeds_and_deliveries import Delivery, stamped
from rules.core.frame import TIME, numbers
from rules.evaluation.edits.editable_settings import Arming
from rules.model.statuses_and_incidents import Transition
from tests.support.engine import START, batch, pipeline, rounded
from tests.support.kind_examples import EXAMPLES, SOURCE, story

pytestmark = pytest.mark.slow

WITH_REFERENCE = SOURCE | {"reference": {"from": "2026-01-01T00:00:00Z", "to": "2026-01-01T01:00:00Z"}}
RULES = {name: example.keys for name, example in EXAMPLES.items()}
for name in ("mean", "quantile", "drift"):
    for label, baseline in {"a reference": "reference", "an hour ago": {"ago": "1h"}}.items():
        RULES[f"{name} against {label}"] = RULES[name] | {"compared_with": baseline, "at_most": 0.2}
RULES["divergence with calibration"] = {
    "divergence": {"proxy": "score", "truth": "label", "calibrate": 500},
    "at_most": 0.1,
}
RULES["mean of text that goes missing"] = {"mean": "bad and group != 'a'", "at_most": 0.1}
ARMINGS = (None, Arming("serving", "approval", ("model",)), Arming("serving", "automatic", ("model",)))
STEP = 600


def events():
    rows = story()
    rows["group"] = [None if 3000 < at < 3300 else group for at, group in enumerate(rows["group"])]
    return batch(rows, pipeline(SOURCE).source).frame


def history(keys, seed, restarts):
    """What happened to incidents, and the last statuses. An edit always reloads the saved state."""
    rng, frame = np.random.default_rng(seed), events()
    times, arming, parts, live, news = numbers(frame, TIME), None, {}, None, []
    first, end = keys, next((key for key in ("at_most", "at_least") if key in keys), None)
    for now in (START + np.arange(STEP, 6 * 3600, STEP)).tolist():
        limit, switch, pause, resolve, restart = rng.random(5) < [0.15, 0.15, 0.2, 0.05, 0.3]
        if limit and end:
            keys = keys | {end: first[end] * rng.choice([0.8, 0.9, 1.1])}
        if switch:
            arming = ARMINGS[rng.integers(3)]
        if live is None or limit or switch or (restart and restarts):
            live = pipeline(WITH_REFERENCE, keys, every=60.0, live=True)
            news += live.load(parts, now - STEP) + live.follow_edits({"c0": arming}, now - STEP)
        if not pause:
            arrived = frame.filter((times >= now - STEP) & (times < now))
            live.take([Delivery("events", stamped(arrived, "events", now), now)])
        news += live.tick(now)
        for incident in live.incidents() if resolve else ():
            live.resolve(incident.key, now, "fixed")
        parts = {name: blob for name, blob in (parts | live.dump()).items() if blob is not None}
    changes = [(one.at, one.event, one.incident.as_json()) for one in news if isinstance(one, Transition)]
    found = [
        sorted(changes, key=lambda one: (one[0], one[2]["key"])),
        [s.as_json() for s in live.status(now)],
    ]
    return rounded(found)


@pytest.mark.parametrize(("seed", "name"), list(enumerate(RULES)), ids=RULES)
def test_restarts_between_edits_change_no_incident_and_no_status(seed, name):
    changes, statuses = history(RULES[name], seed, restarts=False)
    assert changes
    assert history(RULES[name], seed, restarts=True) == [changes, statuses]
