"""The gate's verdict, from statuses made to order."""

import pytest

from guardband.canonical_values import MAX_VALUE
from monitor.engine.rollout_gate import gate
from monitor.model.kill import Kill
from rules.core.errors import InputError
from rules.model.constraint import Limit
from rules.model.statuses_and_incidents import OVERFLOW, Status
from tests.support.acting import NOW, configured, rules


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    return configured(tmp_path_factory.mktemp("rules"), rules())


def series(model, region, verdict="holds"):
    return Status("harm", {"model": model, "region": region}, verdict, Limit(None, 0.02))


def kill(engaged=True, **slice):
    return Kill("k", "serving", slice, engaged, NOW, "ada", "why")


@pytest.mark.parametrize(
    ("stopped", "asked", "verdict"),
    [
        (kill(model="v2"), {"model": "v2"}, "violated"),
        (kill(model="v2"), {}, "violated"),
        (kill(model="v2", region="eu"), {"model": "v2"}, "violated"),
        (kill(), {"model": "v2"}, "violated"),
        (kill(model="v9"), {"model": "v9"}, "violated"),
        (kill(model="v1"), {"model": "v2"}, "holds"),
        (kill(model="v1"), {}, "holds"),
        (kill(False, model="v2"), {"model": "v2"}, "holds"),
    ],
)
def test_a_killed_version_does_not_pass_and_keeps_no_other_from_passing(config, stopped, asked, verdict):
    assert gate(config, [series("v2", "eu")], asked, [stopped])["verdict"] == verdict


def test_a_version_that_may_lie_partly_in_the_overflow_does_not_pass(config):
    statuses = [series("v2", "eu"), series(OVERFLOW, OVERFLOW, "violated")]
    asked = ({"model": "v2"}, {"model": "v2", "region": "eu"}, {"model": "v3"}, {})
    verdicts = [gate(config, statuses, slice)["verdict"] for slice in asked]
    assert verdicts == ["undecided", "holds", "no_data", "violated"]


def test_the_overflow_of_a_long_version_counts_under_its_name_from_store_format_1(config):
    stored, asked = "v" * MAX_VALUE, "v" * (MAX_VALUE + 1)
    statuses = [series(stored, "eu"), series(stored, OVERFLOW, "violated")]
    for status in statuses:
        status.slice["topic"] = status.slice["region"]
    assert gate(config, statuses, {"model": asked, "region": "eu"})["verdict"] == "undecided"


def test_an_unset_variable_does_not_pass_on_the_events_that_name_no_version(config):
    with pytest.raises(InputError, match="no value for 'model'"):
        gate(config, [series("", "eu")], {"model": ""})
