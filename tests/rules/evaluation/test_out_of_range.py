"""The message about values that are out of range names their real cause."""

import pytest

from tests.support.engine import play

FIELDS = {"errors": "number", "calls": "number", "arm": "text", "score": {"type": "number", "range": [0, 5]}}
ROWS = [{"errors": 3, "calls": 2, "arm": arm, "score": 9} for arm in "ab"] * 500
COUNTED = {"count": "errors", "total": "calls"}
ABOVE_TOTAL = "2,000 events come from rows in which `count` (errors) is above `total` (calls) or below 0,"


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ({"mean": COUNTED}, ABOVE_TOTAL),
        ({"gap": {"of": COUNTED, "across": "arm"}}, ABOVE_TOTAL),
        ({"mean": {"sum": "errors", "total": "calls"}, "range": [0, 1]}, "(calls) lies outside [0, 1],"),
        ({"mean": "score > 3"}, "in which `score` lies outside its declared range [0, 5],"),
        ({"mean": "score"}, "in which `score` lies outside its declared range [0, 5],"),
        ({"mean": "errors", "range": [0, 2]}, "in which `errors` lies outside its declared range [0, 2],"),
    ],
)
def test_the_summary_names_what_was_out_of_range(rule, cause):
    (status,) = play({"fields": FIELDS}, rule | {"at_most": 0.5}, ROWS).status()
    assert status.verdict != "holds" and cause in status.details["summary"]
