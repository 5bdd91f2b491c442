"""`plan` against events played one by one through the engine."""

import numpy as np
import pytest
import yaml
from scipy.stats import norm

from monitor.config import load
from monitor.config.reading.warnings import warnings
from monitor.presentation.commands.plan import in_words
from monitor.reports.sample_size_plan import PlanQuestion, answers
from rules.core.errors import InputError
from rules.core.quantities import DAY
from tests.support.cli import guardband
from tests.support.engine import START, play, ready

pytestmark = pytest.mark.slow

FIELDS = {"bad": "bool", "x": {"type": "number", "range": [0, 1]}, "g": "text", "ms": "number"}
FIELDS["y"] = FIELDS["x"]
SOURCE = {"type": "http", "time": "ts", "fields": FIELDS, "traffic": "20/m"}


def config(folder, rule, source=SOURCE):
    text = yaml.safe_dump({"sources": {"s": source}, "constraints": [{"name": "c", "source": "s"} | rule]})
    (folder / "guardband.yaml").write_text(text)
    return load(folder / "guardband.yaml", secrets=False)


def rate(rng, value):
    return {"bad": rng.random(len(value)) < value}


def score(rng, value):
    size = value * (1 - value) / 0.2**2 - 1
    return {"x": rng.beta(value * size, (1 - value) * size)}


def tail(rng, value):
    return {"ms": 100 * rng.exponential(size=len(value)) / -np.log(value)}


def groups(rng, value):
    other = rng.random(len(value)) < 0.5
    return {"bad": rng.random(len(value)) < 0.3 + other * value, "g": np.where(other, "b", "a").tolist()}


def ratio(rng, value):
    other = rng.random(len(value)) < 0.5
    return {"bad": rng.random(len(value)) < 0.6 * value**other, "g": np.where(other, "b", "a").tolist()}


def scored_groups(rng, value):
    other = rng.random(len(value)) < 0.5
    return score(rng, 0.6 + other * value) | {"g": np.where(other, "b", "a").tolist()}


def drifted(rng, value):
    truth = rng.uniform(0.3, 0.5, len(value))
    return {"y": truth, "x": truth + value + rng.uniform(-1, 1, len(value)) * 0.15 * 3**0.5}


def ranked(rng, value):
    bad = rng.random(len(value)) < 0.3
    return {"bad": bad, "ms": rng.normal(size=len(value)) + bad * 2**0.5 * norm.ppf(value)}


CASES = {
    "a rate, a little worse": ({"mean": "bad", "at_most": 0.02}, {"healthy": 0.01, "regression": 0.04}, rate),
    "a rate, far worse": ({"mean": "bad", "at_most": 0.02}, {"healthy": 0.005, "regression": 0.15}, rate),
    "a score": ({"mean": "x", "at_least": 0.7}, {"healthy": 0.74, "regression": 0.66, "sd": 0.2}, score),
    "a quantile": (
        {"quantile": {"of": "ms", "q": 0.95}, "at_most": 100},
        {"healthy": 0.02, "regression": 0.1},
        tail,
    ),
    "a gap": (
        {"gap": {"of": "bad", "across": "g", "groups": ["a", "b"]}, "at_most": 0.1},
        {"healthy": 0.0, "regression": 0.25, "base": 0.3},
        groups,
    ),
    "a ratio": (
        {"gap": {"of": "bad", "across": "g", "as": "ratio"}, "at_least": 0.8},
        {"healthy": 1.0, "regression": 0.5, "base": 0.6},
        ratio,
    ),
    "a score against a baseline": (
        {"gap": {"of": "x", "across": "g", "baseline": "a"}, "at_least": -0.05},
        {"healthy": 0.0, "regression": -0.15, "base": 0.6, "sd": 0.2},
        scored_groups,
    ),
    "a divergence": (
        {"divergence": {"proxy": "x", "truth": "y"}, "at_most": 0.05},
        {"healthy": 0.02, "regression": 0.1, "sd": 0.15},
        drifted,
    ),
    "an agreement": (
        {"agreement": {"proxy": "ms", "truth": "bad"}, "at_least": 0.7},
        {"healthy": 0.85, "regression": 0.5, "base": 0.3},
        ranked,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_plan_is_within_a_quarter_of_the_simulated_median(tmp_path, case):
    rule, question, make = CASES[case]
    (plan,) = answers(config(tmp_path, rule), PlanQuestion(None, 1, **question))
    rng, catches, holds = np.random.default_rng(0), [], []
    before, after, to_hold = 5000, 2 * plan["catch"]["events"], plan["holds"]["events"]

    def played(values):
        start = START + rng.uniform(0, 7 * DAY)
        return start, play(SOURCE, rule, ready(start + 3 * np.arange(len(values)), **make(rng, values)))

    for _ in range(41):
        start, one = played(np.repeat([question["healthy"], question["regression"]], [before, after]))
        opened = min((incident.opened_at for incident in one.incidents()), default=np.inf)
        catches.append((opened - start) / 3 - before)
        sizes = (int(to_hold / 1.25), int(to_hold / 0.75))
        holds.append(
            [played(np.full(n, question["healthy"]))[1].status()[0].verdict == "holds" for n in sizes]
        )
    assert plan["catch"]["events"] == pytest.approx(np.median(catches), rel=0.25)
    assert plan["catch"]["seconds"] == pytest.approx(3 * plan["catch"]["events"], abs=3)
    fewer, more = np.mean(holds, axis=0)
    assert fewer < 0.5 < more


def test_labels_are_told_apart_from_events(tmp_path):
    truth = {"fields": {"harm": "bool"}, "sampling": "random", "traffic": "2/m"}
    (plan,) = answers(
        config(tmp_path, {"mean": "harm", "at_most": 0.05}, SOURCE | {"id": "i", "truth": truth}),
        PlanQuestion(None, 1),
    )
    assert plan["catch"]["events"] == pytest.approx(10 * plan["catch"]["labels"], rel=0.01)


@pytest.mark.parametrize(
    ("rule", "doubt"),
    [
        ({"mean": "bad", "at_most": "0.001%"}, "can never be decided"),
        ({"mean": "bad", "at_most": "1%", "traffic": "10/d", "window": "7d"}, "can never be decided"),
        ({"mean": "bad", "at_most": "1%", "traffic": "10/d"}, None),
        ({"quantile": {"of": "ms", "q": 0.999}, "at_most": 9, "traffic": "10/d"}, "can never be decided"),
        ({"gap": {"of": "bad", "across": "g"}, "at_most": "1%", "traffic": "1/d"}, "can never be decided"),
        ({"mean": "bad", "at_most": 0}, "leaves no room"),
        ({"mean": "bad", "at_most": "1%"}, None),
        ({"mean": "x", "equals": 0.5, "tolerance": 0.01}, None),
        ({"gap": {"of": "bad", "across": "g", "as": "ratio"}, "at_least": 0.8}, None),
        ({"gap": {"of": "bad", "across": "g", "baseline": "a"}, "at_least": -0.01}, None),
        ({"divergence": {"proxy": "x", "truth": "bad"}, "at_most": 0.05}, None),
        ({"agreement": {"proxy": "x", "truth": "bad"}, "at_least": 0.7}, None),
    ],
)
def test_check_warns_of_what_can_never_be_decided(tmp_path, rule, doubt):
    _, *doubts = warnings(config(tmp_path, rule))
    assert [doubt in message for _, message in doubts] == [True] * bool(doubt)


def test_a_plan_knows_the_reach_of_a_slow_series_and_the_cure_for_a_short_window(tmp_path):
    rule = {"mean": "bad", "at_most": "7%", "traffic": "160/d"}
    question = PlanQuestion(None, 1, healthy=0.056, regression=0.084)
    (plan,) = answers(config(tmp_path, rule), question)
    assert plan["window"] == pytest.approx(125 * DAY, abs=DAY)
    assert 20 * DAY < plan["catch"]["seconds"] < 90 * DAY
    assert plan["holds"]
    (plan,) = answers(config(tmp_path, rule | {"window": "7d"}), question)
    assert (plan["catch"], plan["holds"]) == (None, None)
    assert "Raise `window` to" in plan["cure"]


def test_the_command_answers_in_words_and_refuses_a_regression_that_is_none(tmp_path):
    config(tmp_path, {"mean": "bad", "at_most": "2%"})
    assert (
        "Catch a jump from 1.5% to 6%"
        in guardband("plan", "--regression", "6%", "--healthy", "1.5%", cwd=tmp_path).stdout
    )
    assert "breaks the limit" in guardband("plan", "--regression", "1%", cwd=tmp_path, code=2).stderr


def test_a_plan_shows_a_limit_as_it_was_written(tmp_path):
    shown, plain = (
        answers(config(tmp_path, {"mean": "x", "at_most": limit}), PlanQuestion(None, 1))[0]
        for limit in ("2%", 0.02)
    )
    assert (shown["limit"], plain["limit"]) == ("at most 2%", "at most 0.02")
    assert (shown["catch"], shown["holds"]) == (plain["catch"], plain["holds"])


@pytest.mark.parametrize(
    ("question", "cause"),
    [
        ({"base": 7}, "--base must lie"),
        ({"sd": -1}, "--sd must be"),
        ({"traffic": 1e12}, "at most 1e"),
        ({"regression": 0.9}, "another --base"),
    ],
)
def test_a_question_that_has_no_answer_is_refused(tmp_path, question, cause):
    with pytest.raises(InputError, match=cause):
        answers(config(tmp_path, CASES["a gap"][0]), PlanQuestion(None, 1, **question))


def test_an_error_with_no_range_has_no_time_to_hold(tmp_path):
    rule = {"metric": {"name": "mae", "predicted": "ms", "actual": "x"}, "at_most": 5}
    (plan,) = answers(config(tmp_path, rule), PlanQuestion(None, 1))
    assert (plan["holds"], plan["cure"]) == (None, None)
    assert "never without a `range`" in in_words(plan)
