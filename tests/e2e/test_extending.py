"""The kind that docs/extending.md shows works as it stands."""

import sys
import types

import pytest

from rules.kinds import KINDS
from tests.e2e.manual import blocks
from tests.support.engine import play
from tests.support.kind_examples import SOURCE, story


@pytest.fixture
def registered(monkeypatch):
    module = types.ModuleType("within")
    monkeypatch.setitem(sys.modules, "within", module)
    (code,) = blocks("docs/extending.md", "python")
    exec(code, vars(module))
    monkeypatch.setattr("tests.support.engine.KINDS", {"mean": KINDS["mean"], "within": module.Within})


def test_it_judges_as_the_same_rule_written_as_a_mean_does(registered):
    events = story()
    events["load"] = [None if index % 500 == 0 else load for index, load in enumerate(events["load"])]

    def result(keys):
        played = play(SOURCE, keys | {"at_least": 0.9}, events, every=60)
        figures = [(s.slice, s.verdict, s.n, s.estimate, s.lower, s.upper) for s in played.status()]
        return figures, [(one.slice, one.opened_at, one.closed_at) for one in played.incidents()]

    figures, incidents = result({"within": {"of": "load", "low": 0, "high": 2}})
    assert [values for values, *_ in incidents] == [{"model": "v2"}]
    assert (figures, incidents) == result({"mean": "load >= 0 and load <= 2"})
