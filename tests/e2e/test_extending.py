"""The kinds that docs/extending.md shows work as they stand."""

import sys
import types

import pytest

from rules.kinds import KINDS
from tests.e2e.manual import blocks
from tests.support.engine import play
from tests.support.kind_examples import SOURCE, story


@pytest.fixture
def registered(monkeypatch):
    kinds = {name: KINDS[name] for name in ("mean", "value")}
    for name, code in zip(("within", "difference"), blocks("docs/extending.md", "python"), strict=True):
        monkeypatch.setitem(sys.modules, name, module := types.ModuleType(name))
        exec(code, vars(module))
        kinds[name] = getattr(module, name.capitalize())
    monkeypatch.setattr("tests.support.engine.KINDS", kinds)


@pytest.mark.parametrize(
    ("example", "built_in", "limit"),
    [
        (
            {"within": {"of": "load", "low": 0, "high": 2}},
            {"mean": "load >= 0 and load <= 2"},
            {"at_least": 0.9},
        ),
        ({"difference": {"of": "load", "less": "score"}}, {"value": "load - score"}, {"at_most": 2}),
    ],
    ids=["within", "difference"],
)
def test_it_judges_as_the_same_rule_of_a_built_in_kind_does(registered, example, built_in, limit):
    events = story()
    events["load"] = [None if index % 500 == 0 else load for index, load in enumerate(events["load"])]

    def result(keys):
        played = play(SOURCE, keys | limit, events, every=60)
        figures = [(s.slice, s.verdict, s.n, s.estimate, s.lower, s.upper) for s in played.status()]
        return figures, [(one.slice, one.opened_at, one.closed_at) for one in played.incidents()]

    figures, incidents = result(example)
    assert [values for values, *_ in incidents] == [{"model": "v2"}]
    assert (figures, incidents) == result(built_in)
