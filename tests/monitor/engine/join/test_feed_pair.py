"""The rows of two feeds together, against a model in dicts."""

from collections import Counter

import numpy as np
import pytest

from monitor.model.feeds_and_deliveries import Delivery, stamped
from rules.core.frame import REF, SIGN
from tests.support.engine import START, batch
from tests.support.joins import Feeder

TRUTHS = {name: {"fields": {name: "number"}, "sampling": "random", "time": f"{name}_at"} for name in "ab"}


@pytest.mark.parametrize("on_repeat", ["ignore", "replace"])
@pytest.mark.parametrize("seed", range(2))
def test_an_event_counts_once_with_the_latest_label_of_each_feed(seed, on_repeat):
    source = {"id": "id", "fields": {"x": "number"}, "truths": TRUTHS, "on_repeat": on_repeat}
    feeder = Feeder(source, constraints=[{"never": "a > b + x"}])
    rng, model, net = np.random.default_rng(seed), {"x": {}, "a": {}, "b": {}}, Counter()
    for step in range(12):
        now, deliveries = START + step, []
        for field, feed in (("x", "events"), ("a", "labels/a"), ("b", "labels/b")):
            given = {str(id): int(rng.integers(3)) for id in rng.integers(40, size=rng.integers(1, 9))}
            model[field] = (
                given | model[field] if (field, on_repeat) == ("x", "ignore") else model[field] | given
            )
            at = {} if field == "x" else {f"{field}_at": now}
            rows = [{"id": id, field: value} | at for id, value in given.items()]
            settings = feeder.source if field == "x" else feeder.source.labels(field)
            deliveries.append(Delivery(feed, stamped(batch(rows, settings).frame, feed, now), now))
        joiner = feeder.joiner
        for joined in (joiner.take(deliveries[0]), joiner.take(*deliveries[1:]), joiner.advance(now)):
            for row in joined.labelled["a+b"].to_pylist() if "a+b" in joined.labelled else ():
                net[key := (row[REF], row["x"], row["a"], row["b"])] += row[SIGN]
                assert net[key] in (0, 1)
        if step % 4 == 3:
            feeder.restart()
    complete = model["x"].keys() & model["a"].keys() & model["b"].keys()
    assert len(complete) > 5
    assert +net == Counter((id, *(model[field][id] for field in "xab")) for id in complete)


def test_only_audits_hold_text_that_is_not_kept_and_that_no_constraint_reads():
    review = {"fields": {"c": "bool"}, "sampling": "audit", "per_day": 10_000}
    fields = {"reply": "text", "note": {"type": "text", "keep": False}}
    source = {"id": "id", "fields": fields, "truths": TRUTHS | {"c": review}}
    feeder = Feeder(source, constraints=[{"never": "a > 0", "where": "note == 'x'"}])
    feeder.events([{"id": 1, "reply": "long" * 100, "note": "x", "a": 1}])
    (row,) = feeder.joiner.advance(START).labelled["a"].to_pylist()
    assert (row["reply"], row["note"]) == (None, "x")
    assert feeder.restart().joiner.lease(1, START, "c")[0]["reply"] == "long" * 100


def test_the_parts_of_a_merged_event_are_no_duplicates():
    feeder = Feeder({"id": "id", "fields": {"x": "number"}, "on_repeat": "merge", "complete_within": "1m"})
    assert feeder.events([{"id": 1}, {"id": 1, "x": 2}]).joiner.counts() == {"duplicates": 0, "merged": 1}
