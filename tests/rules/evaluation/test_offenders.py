import numpy as np
import pytest

from monitor.model.feeds import stamped
from rules.core.frame import REF
from rules.evaluation.offenders import offenders_by_slice
from tests.support.engine import batch, pipeline
from tests.support.kind_examples import EXAMPLES, SOURCE, story

EVENTS = {name: values[2000:3000] for name, values in story().items()}


def offenders(keys):
    made = pipeline(SOURCE, keys)
    frame = stamped(batch(EVENTS, made.source).frame, "events", None)
    found = offenders_by_slice(made.evaluators["c0"].constraint, made.source, frame, 15.0, True)
    return {tuple(values.values()): rows[REF].to_pylist() for values, rows in found}


def test_offenders_are_found_by_slice_among_the_rows_that_count():
    ids, model, group = (np.array(EVENTS[name]) for name in ("id", "model", "group"))
    assert offenders({"mean": "bad", "at_most": 0.1, "where": "group == 'b'"}) == {
        (name,): ids[EVENTS["bad"] & (group == "b") & (model == name)].tolist() for name in ("v1", "v2")
    }


@pytest.mark.parametrize("name", EXAMPLES)
def test_every_kind_gives_each_event_at_most_once(name):
    found = [ref for refs in offenders(EXAMPLES[name].keys).values() for ref in refs]
    assert len(found) == len(set(found) & set(EVENTS["id"]))
