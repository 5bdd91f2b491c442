"""Every example is valid, and passes its own tests."""

import pandas as pd
import pytest

from monitor.config import load
from monitor.ruletests.runner import run_file
from tests.support.cli import guardband_json
from tests.support.datasets import dataset
from tests.support.programs import ROOT

EXAMPLES = ROOT / "examples"


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*/guardband.yaml")), ids=lambda path: path.parent.name)
def test_an_example_is_valid_without_secrets(path):
    assert load(path, secrets=False).constraints


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*/*.test.yaml")), ids=lambda path: path.parent.name)
def test_an_example_passes_its_own_tests(path):
    results = list(run_file(path))
    assert results
    assert [failure for result in results for failure in result.failures] == []


def test_the_ab_example_finds_no_loss_in_the_open_bandit_data():
    result = guardband_json(
        "replay", EXAMPLES / "ab-test/guardband.yaml", "--input", dataset("zozo_bandit_clicks.csv")
    )
    (row,) = result["constraints"]
    assert (row["slice"], row["verdict"], result["incidents"]) == ({"policy": "bts"}, "holds", [])
    assert row["estimate"] == pytest.approx(0.00575 - 0.0046)


def test_a_groupby_confirms_the_causes_of_cancelled_flights():
    data = dataset("nyc_flights_2013_h1.parquet")
    flights = pd.read_parquet(data)
    rules = EXAMPLES / "cancelled-flights/guardband.yaml"
    incidents = guardband_json("explain", rules, "--input", data, "--constraint", "cancellations")[
        "incidents"
    ]
    (blizzard,) = (one for one in incidents if one["opened_at"].startswith("2013-02-08"))
    assert blizzard["causes"] == [] and blizzard["cause_search"]["n"] > 3000
    found = [(one["cause_search"], cause) for one in incidents for cause in one["causes"]]
    assert len(found) >= 3
    for search, cause in found:
        during, inside = flights[flights.ts.between(search["since"], search["until"])], True
        for name, value in cause["where"].items():
            assert name != "dep_delay", "it is absent exactly when a flight is cancelled"
            ends = value if isinstance(value, dict) else {"at_least": value, "at_most": value}
            inside &= during[name].between(ends.get("at_least", 0), ends.get("at_most", float("inf")))
        groups = during.groupby(inside).cancelled.agg(["size", "mean"])
        assert (cause["n"], cause["estimate"]) == pytest.approx(tuple(groups.loc[True]))
        assert cause["rest"] == pytest.approx(groups.loc[False, "mean"])
        assert cause["estimate"] > 2 * max(cause["rest"], cause["before"])
