"""A saved part that no component knows is refused, wherever it lies."""

import posixpath

import numpy as np
import pytest

from monitor.model.feeds_and_deliveries import Delivery, stamped
from rules.kinds.drift.burst_allowance import ReferenceBursts
from rules.sequential.bursts.daily_summaries import SUMMARY
from rules.state import StateError, pack
from tests.support.engine import START, batch, pipeline
from tests.support.kind_examples import EXAMPLES, SOURCE, story

NOW = START + 6 * 3600


@pytest.mark.slow
@pytest.mark.parametrize("name", EXAMPLES)
def test_every_component_of_a_constraint_refuses_an_unknown_part(name):
    def started():
        live = pipeline(SOURCE, EXAMPLES[name].keys, every=600, live=True)
        (evaluator,) = live.evaluators.values()
        return live, evaluator

    live, evaluator = started()
    live.load({}, START)
    evaluator.follow_edits(None, START)
    live.take([Delivery("events", stamped(batch(story(), live.source).frame, "events", NOW), NOW)])
    live.tick(NOW)
    saved = {part: blob for part, blob in evaluator.dump().items() if blob is not None}
    assert "edits/log/all" in saved
    started()[1].load(saved)

    # Each unknown part copies the first of its siblings, so only its name is wrong.
    copies = {posixpath.join(posixpath.dirname(part), "unknown"): saved[part] for part in sorted(saved)[::-1]}
    ignored = []
    for unknown, blob in copies.items():
        try:
            started()[1].load(saved | {unknown: blob})
        except StateError:
            continue
        ignored.append(unknown)
    assert not ignored, " ".join(ignored)


def test_the_bursts_of_a_reference_refuse_an_unknown_part():
    saved = {"days": pack(rows=np.empty(0, SUMMARY))}
    ReferenceBursts().load(saved)
    with pytest.raises(StateError, match="has the unknown part 'hours'"):
        ReferenceBursts().load(saved | {"hours": saved["days"]})
