import numpy as np
import pytest

from monitor.model.slice_matching import split_pair
from tests.support import kind_examples
from tests.support.engine import pipeline, play
from tests.support.kind_examples import EXAMPLES, SOURCE


@pytest.mark.parametrize("name", ["mean", "gap to a baseline", "divergence", "never", "total"])
def test_an_expression_slices_as_a_field_with_its_values_does(name):
    events, keys = kind_examples.story(), EXAMPLES[name].keys | {"where": "score < 0.85"}
    events["size"] = np.where(events["load"] < 1, "below 1", "1 and up").tolist()
    source = SOURCE | {"fields": SOURCE["fields"] | {"size": "text"}}
    computed, declared = (
        play(source, keys | {"by": by}, events).status() for by in ("bin(load,[1])", "size")
    )
    assert len(computed) > 1
    assert [(one.slice["bin(load, [1])"], one.verdict, one.n) for one in computed] == [
        (one.slice["size"], one.verdict, one.n) for one in declared
    ]


def test_an_expression_over_a_label_waits_for_the_label():
    truth = {"fields": {"stars": "number"}, "sampling": "random"}
    source = {"id": "id", "fields": {"bad": "bool"}, "truth": truth}
    events = {"id": list("abcd"), "bad": [True] * 4}
    rule = {"mean": "bad", "at_most": 0.5, "by": "stars >= 4"}
    statuses = play(source, rule, events, {"id": list("abc"), "stars": [1, 4, 5]}).status()
    assert [(one.slice, one.n) for one in statuses] == [
        ({"stars >= 4": "false"}, 1),
        ({"stars >= 4": "true"}, 2),
    ]


def test_evidence_survives_respacing_but_not_another_edge_or_column():
    def identity(by, source=SOURCE):
        return pipeline(source, {"mean": "bad", "at_most": 0.1, "by": by}).evaluators["c0"].identity

    moved = SOURCE | {"fields": SOURCE["fields"] | {"load": {"type": "number", "from": "other"}}}
    assert identity("bin(load,[1])") == identity("bin( load, [1] )")
    assert identity("bin(load, [1])") not in (identity("bin(load, [2])"), identity("bin(load, [1])", moved))


@pytest.mark.parametrize(
    ("field", "value"),
    [("model", "=v=2"), ("load >= 2", "true"), ("g if g == 'a=b' else 'c'", "a=b"), ("g", "")],
)
def test_a_slice_can_be_written_as_field_and_value(field, value):
    assert split_pair(f"{field}={value}") == (field, "=", value)
