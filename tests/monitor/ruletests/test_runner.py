"""A user's rule test passes when its expectation is met, and otherwise says what differed and where."""

import json

from monitor.ruletests.runner import run_file

RULES = {
    "sources": {
        "chat": {
            "type": "http",
            "id": "id",
            "fields": {"model": "text"},
            "truth": {"fields": {"bad": "bool"}, "sampling": "random"},
        }
    },
    "constraints": [{"name": "harm", "source": "chat", "mean": "bad", "by": "model", "at_most": "2%"}],
}
EVENTS = [{"count": 500, "labels_after": "1m", "values": {"model": "v1", "bad": {"share": "20%"}}}]


def failures(folder, **expected):
    suite = {"tests": [{"name": "harm", "events": EVENTS, "expect": [{"constraint": "harm", **expected}]}]}
    (folder / "guardband.yaml").write_text(json.dumps(RULES))
    (folder / "test.yaml").write_text(json.dumps(suite))
    (result,) = run_file(folder / "test.yaml")
    return result.failures


def test_labels_that_come_after_their_events_are_joined_and_judged(tmp_path):
    assert failures(tmp_path, n=500, estimate="20%") == []


def test_an_unmet_expectation_names_its_place_its_series_and_both_values(tmp_path):
    (failure,) = failures(tmp_path, n=400)
    assert "test.yaml:1" in failure
    assert failure.endswith("harm [model=v1]: expected n 400, got 500")
