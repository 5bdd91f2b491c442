from copy import deepcopy

import pyarrow.csv
import pytest

from rules.evaluation.violations_hidden_by_proxy import flag_hidden
from rules.kinds import KINDS
from rules.model.constraint import Limit
from rules.model.statuses_and_incidents import Status
from tests.support.datasets import dataset
from tests.support.engine import play

RULES = [
    KINDS["mean"](name="truth", source="surveys", mean="x", at_most=0.01, proxy="proxy"),
    KINDS["mean"](name="proxy", source="clicks", mean="y", at_most=0.2),
]


def status(name, verdict, **values):
    return Status(name, values, verdict, Limit(None, 0.1), 0.5, details={"summary": "Its own."})


def flagged(*statuses):
    return [bool({"hidden_by_proxy", "hides"} & one.details.keys()) for one in flag_hidden(RULES, statuses)]


def test_wikipedias_level_score_hides_the_human_rate_in_context():
    fields = {
        "condition": "text",
        "perspective_score": {"type": "number", "range": [0, 1]},
        "human_toxic": "bool",
    }
    rules = [
        {"name": "human", "mean": "human_toxic", "at_most": 0.01, "by": "condition", "proxy": "score"},
        {"name": "score", "mean": "perspective_score", "at_most": 0.15, "by": "condition"},
    ]
    played = play(
        {"fields": fields}, rules, pyarrow.csv.read_csv(dataset("wiki_toxicity_perspective.csv")).to_pydict()
    )
    constraints = [evaluator.constraint for evaluator in played.pipeline.evaluators.values()]
    context, plain, *scores = flag_hidden(constraints, played.status())
    assert [(s.verdict, round(s.estimate, 3)) for s in scores] == [("holds", 0.117)] * 2
    assert (context.estimate, plain.estimate) == pytest.approx((0.0151, 0.0059))
    assert (context.verdict, context.details["hidden_by_proxy"]) == ("violated", "score")
    assert "hidden_by_proxy" not in plain.details and "hides" not in scores[1].details
    assert all(
        "0.1173" in s.details["summary"] and "1.51%" in s.details["summary"] for s in (context, scores[0])
    )


def test_series_match_on_the_fields_that_they_share():
    truths = (
        status("truth", "violated", region="eu", tier="a"),
        status("truth", "violated", region="us", tier="a"),
    )
    proxies = status("proxy", "holds", region="eu"), status("proxy", "undecided", region="us")
    assert flagged(*truths, *proxies) == [True, False, True, False]
    assert flagged(*truths, status("proxy", "holds")) == [True, True, True]


def test_a_proxy_that_raises_the_alarm_in_any_matching_slice_hides_nothing():
    proxies = status("proxy", "holds", region="eu"), status("proxy", "violated", region="us")
    assert not any(flagged(status("truth", "violated"), *proxies))


def test_the_hidden_violation_is_told_before_whatever_else_a_series_says():
    statuses = [status("truth", "violated"), status("proxy", "holds")]
    summary = flag_hidden(RULES, statuses)[0].details["summary"]
    assert summary.startswith("The proxy hides") and summary.endswith(". Its own.")


def test_flagging_leaves_its_input_alone_so_a_flag_that_is_no_longer_true_goes():
    statuses = [status("truth", "violated"), status("proxy", "holds")]
    before = deepcopy(statuses)
    assert flagged(*statuses) == [True, True]
    assert statuses == before
    statuses[0].verdict = "holds"
    assert [one.details for one in flag_hidden(RULES, statuses)] == [{"summary": "Its own."}] * 2
