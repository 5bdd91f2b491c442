import numpy as np
import pytest
from pydantic import ValidationError
from sklearn import metrics

from rules.core.quantities import DAY, HOUR
from rules.kinds import KINDS
from tests.support.engine import pipeline, play
from tests.support.simulations.audits import whole_budgets
from tests.support.simulations.baselines import against_file, evenly, figures

FIELDS = {"p": "bool", "a": "bool", "said": "text", "was": "text", "g": "text", "user": "text"}
SOURCE = {"fields": FIELDS | dict.fromkeys(("chance", "guess", "price", "digit", "truth"), "number")}
TIMED = SOURCE | {"time": "ts"}
PETS = ["cat", "dog", "eel"]
BINARY, TEXT = {"predicted": "p", "actual": "a"}, {"predicted": "said", "actual": "was"}
PRICE, MACRO = {"predicted": "guess", "actual": "price"}, TEXT | {"average": "macro", "classes": PETS}


def sample(seed, n=3000, skill=0.7):
    rng = np.random.default_rng(seed)
    a, was = rng.random(n) < 0.3, rng.choice([*PETS, "fox"], n, p=[0.6, 0.25, 0.1, 0.05])
    price, truth, right = rng.normal(100, 20, n), rng.integers(0, 3, n), rng.random(n) < skill
    return {
        "a": a,
        "p": np.where(right, a, rng.random(n) < 0.5),
        "was": was,
        "said": np.where(right, was, rng.choice(PETS, n)),
        "chance": np.clip(0.3 + 0.4 * a * right + rng.normal(0, 0.1, n), 0, 1),
        "price": price,
        "guess": price + rng.laplace(0, 3 / skill, n),
        "truth": truth,
        "digit": np.where(right, truth, 1),
        "g": rng.choice(["x", "y"], n),
        "user": rng.integers(0, 1000, n).astype(str),
    }


def false_positive_rate(actual, predicted, labels):
    matrices = metrics.multilabel_confusion_matrix(actual, predicted, labels=labels)
    return np.mean(matrices[:, 0, 1] / matrices[:, 0].sum(axis=1))


def of_scikit_learn(metric, rows):
    actual, predicted, name = rows[metric["actual"]], rows[metric["predicted"]], metric["name"]
    labels = metric.get("classes", [metric.get("class", True)])
    if name in ("precision", "recall", "f1"):
        score = getattr(metrics, f"{name}_score")
        return score(actual, predicted, labels=labels, average="macro", zero_division=0)
    return {
        "accuracy": metrics.accuracy_score,
        "false_positive_rate": lambda *both: false_positive_rate(*both, labels),
        "mae": metrics.mean_absolute_error,
        "rmse": metrics.root_mean_squared_error,
        "brier": metrics.brier_score_loss,
    }[name](actual, predicted)


EVERY_METRIC = [
    *(
        {"name": name} | form
        for name in ("precision", "recall", "f1", "false_positive_rate")
        for form in (
            BINARY,
            TEXT | {"class": "dog"},
            MACRO,
            {"predicted": "digit", "actual": "truth", "class": 2},
        )
    ),
    *({"name": "accuracy"} | form for form in (BINARY, TEXT)),
    *({"name": name} | PRICE for name in ("mae", "rmse")),
    {"name": "brier", "predicted": "chance", "actual": "a"},
]
every_metric = pytest.mark.parametrize(
    "metric", EVERY_METRIC, ids=lambda one: "-".join(map(str, one.values()))
)


def ranged(metric):
    return {"range": [0, 100]} if metric["name"] in ("mae", "rmse") else {}


@every_metric
def test_a_metric_equals_that_of_scikit_learn_alone_in_a_gap_and_against_a_reference(metric):
    now, then = sample(0), sample(1, skill=0.9)
    rules = [
        {"metric": metric, "at_most": 1},
        {"gap": {"of": metric, "across": "g"}, "at_most": 1},
        {"metric": metric, "compared_with": "reference", "at_most": 1},
    ]
    alone, gap, compared = against_file(SOURCE, [rule | ranged(metric) for rule in rules], now, then).status()
    ours, theirs = of_scikit_learn(metric, now), of_scikit_learn(metric, then)
    x, y = (of_scikit_learn(metric, {k: v[now["g"] == g] for k, v in now.items()}) for g in "xy")
    assert [alone.estimate, gap.estimate] == pytest.approx([ours, abs(x - y)])
    assert [*figures(compared), compared.estimate] == pytest.approx([ours, theirs, ours - theirs])
    for status in (alone, gap, compared):
        assert status.lower <= status.estimate <= status.upper


@pytest.mark.slow
@pytest.mark.parametrize("metric", [EVERY_METRIC[i] for i in (0, 6, 8, 10, 14, 18, 19, 20)], ids=str)
def test_a_worse_model_is_proved_so_and_a_restored_one_recovers(metric):
    good, bad = (of_scikit_learn(metric, sample(0, 20_000, skill)) for skill in (0.9, 0.4))
    side = "at_most" if bad > good else "at_least"
    phases = [sample(seed, 6000, skill) for seed, skill in enumerate((0.9, 0.4, 0.9))]
    rows = {key: np.concatenate([one[key] for one in phases]) for key in phases[0]} | {
        "ts": evenly(18_000, 3)
    }
    rules = [
        {"metric": metric, side: (good + bad) / 2},
        {"metric": metric, side: (bad - good) / 2, "compared_with": "reference"},
    ]
    rules = [rule | ranged(metric) for rule in rules]
    incidents = against_file(TIMED, rules, rows, sample(9, 30_000, 0.9), every=HOUR).incidents()
    days = [[(at - rows["ts"][0]) // DAY for at in (one.opened_at, one.closed_at)] for one in incidents]
    assert days == [[1, 2], [1, 2]]


@pytest.mark.slow
@pytest.mark.parametrize("metric", [EVERY_METRIC[i] for i in (4, 8, 6, 10, 14, 19)], ids=str)
def test_false_alarms_at_the_limit_stay_within_the_budget(metric, monkeypatch):
    whole_budgets(monkeypatch)
    runs, each = 100, 1500
    rows = sample(3, runs * each)
    rows |= {"g": np.tile(np.arange(runs), each).astype(str), "ts": evenly(runs * each, 1)}
    side = "at_most" if metric["name"] in ("rmse", "false_positive_rate") else "at_least"
    truth = of_scikit_learn(metric, sample(4, 400_000))
    rule = {"metric": metric, side: truth, "by": "g", "false_alarm": "20% per 1d", "window": "1d"}
    assert len(play(TIMED, rule | ranged(metric), rows, every=HOUR).incidents()) <= 0.2 * runs


@pytest.mark.parametrize("name", ["mae", "rmse"])
def test_an_error_with_no_range_is_exact_can_be_proved_too_high_and_never_holds(name):
    rows, metric = sample(0), {"name": name} | PRICE
    rows["guess"][7] = 1e6
    low, high = play(SOURCE, [{"metric": metric, "at_most": end} for end in (2, 1e5)], rows).status()
    assert [low.estimate, high.estimate] == pytest.approx([of_scikit_learn(metric, rows)] * 2)
    assert (low.verdict, high.verdict, high.upper) == ("violated", "undecided", None)
    assert "`holds` needs `range" in high.details["summary"]


@pytest.mark.parametrize("name", ["mae", "rmse"])
def test_an_error_with_no_range_can_be_proved_above_its_reference_and_never_holds(name):
    metric, then = {"name": name} | PRICE, sample(0, 20_000)

    def status(rows):
        rule = {"metric": metric, "compared_with": "reference", "at_most": 1}
        (found,) = against_file(SOURCE, rule, rows, then).status()
        return found

    rows = sample(1, 20_000, skill=0.35)
    worse = status(rows)
    assert (worse.verdict, worse.upper) == ("violated", None)
    assert figures(worse) == pytest.approx([of_scikit_learn(metric, one) for one in (rows, then)], rel=1e-3)
    same = status(rows := sample(1, 20_000))
    assert (same.verdict, same.upper) == ("undecided", None)
    assert "`holds` needs `range" in same.details["summary"]
    rows["guess"][:2] = 1e9
    assert "2 errors are tested as only 100, which is 100 times the limit" in status(rows).details["summary"]


@pytest.mark.parametrize("name", ["mae", "rmse"])
@pytest.mark.parametrize("keys", [{}, {"compared_with": "reference"}, {"unit": "user"}], ids=str)
def test_errors_above_the_cap_are_reported_whole(name, keys):
    metric, then, rows = {"name": name} | PRICE, sample(0, 20_000), sample(1, 20_000, skill=0.35)
    played = against_file(SOURCE, {"metric": metric, "at_most": 0.02} | keys, rows, then)
    expected = of_scikit_learn(metric, rows) - ("compared_with" in keys) * of_scikit_learn(metric, then)
    (status,), (incident,) = played.status(), played.incidents()
    assert [status.estimate, incident.estimate] == pytest.approx([expected] * 2)
    assert 0.02 <= incident.proof.lower < expected


@pytest.mark.parametrize("name", ["mae", "rmse"])
@pytest.mark.parametrize("share_of_limit", [-20, 1])
def test_a_reference_with_errors_above_the_cap_does_not_prove_a_change_within_the_limit(name, share_of_limit):
    """One error in ten of the reference is ten times the cap. Capped, any of these series looks far worse."""
    true = {"mae": 100, "rmse": 1000 * 0.1**0.5}[name]
    rule = {"metric": {"name": name} | PRICE, "compared_with": "reference", "at_most": 1, "by": "g"}
    rng, rows = (
        np.random.default_rng(0),
        {"price": np.zeros(60_000), "g": (np.arange(60_000) % 30).astype(str)},
    )
    then = rows | {"guess": 1000.0 * (rng.random(60_000) < 0.1)}
    played = against_file(SOURCE, rule, rows | {"guess": np.full(60_000, true + share_of_limit)}, then)
    assert (len(played.status()), played.incidents()) == (30, [])


def test_an_error_with_no_range_starts_afresh_when_its_limit_is_edited():
    def identity(**keys):
        return pipeline(SOURCE, {"metric": {"name": "mae"} | PRICE} | keys).evaluators["c0"].identity

    assert identity(at_most=1) != identity(at_most=2)
    assert identity(at_most=1, range=[0, 9]) == identity(at_most=2, range=[0, 9])


def test_the_ranges_of_both_fields_bound_an_error():
    source = {"fields": {name: {"type": "number", "range": [0, 250]} for name in ("guess", "price")}}
    (status,) = play(source, {"metric": {"name": "mae"} | PRICE, "at_most": 10}, sample(0)).status()
    assert status.verdict == "holds"


def test_a_gap_takes_a_ratio_of_errors_and_a_metric_under_its_own_key():
    rows = sample(0, 20_000)
    rows["guess"] = rows["price"] + (rows["guess"] - rows["price"]) * np.where(rows["g"] == "x", 2, 1)
    gap = {"of": {"metric": {"name": "rmse"} | PRICE}, "across": "g", "as": "ratio"}
    rules = [{"gap": gap, "at_least": end, "range": [0, 150]} for end in (0.7, 0.35)]
    broken, kept = play(SOURCE, rules, rows).status()
    assert (broken.verdict, kept.verdict, kept.estimate) == (
        "violated",
        "holds",
        pytest.approx(0.5, abs=0.02),
    )


@pytest.mark.parametrize("form", [{"name": "recall"} | BINARY, {"name": "rmse"} | PRICE], ids=str)
def test_a_metric_counts_by_unit(form):
    rows, limit = sample(0, 6000) | {"ts": evenly(6000, 2)}, {"recall": 0.95, "rmse": 2}[form["name"]]
    rules = [
        {"metric": form, "at_least" if limit < 1 else "at_most": limit},
        {"gap": {"of": form, "across": "g"}, "at_most": 0.5 if limit < 1 else 5},
    ]
    played = play(TIMED, [rule | ranged(form) | {"unit": "user"} for rule in rules], rows, every=HOUR)
    assert [status.verdict for status in played.status()] == ["violated", "holds"]


def test_only_the_events_that_a_metric_counts_can_be_unusable():
    rows = [{"p": True, "a": True}, {"p": False, "a": None}, {"p": None, "a": False}, {"p": False, "a": True}]
    rules = [{"metric": {"name": name} | BINARY, "at_least": 0.1} for name in ("precision", "recall", "f1")]
    found = [(s.estimate, s.details["unusable"]) for s in play(SOURCE, rules, rows).status()]
    assert found == [(1, 1), (0.5, 1), (pytest.approx(2 / 3), 2)]


@pytest.mark.parametrize("name", ["accuracy", "recall"])
def test_a_score_given_as_the_predicted_class_is_unusable(name):
    metric = {"name": name, "predicted": "chance / 2 + 0.1", "actual": "a"}
    (status,) = play(SOURCE, {"metric": metric, "at_least": 0.5}, sample(0)).status()
    assert (status.n, status.verdict) == (0, "no_data")


def test_a_series_with_no_positives_says_so():
    rule = {"metric": {"name": "recall"} | BINARY, "at_least": 0.5, "unit": "user"}
    (status,) = play(SOURCE, rule, sample(0, 50) | {"a": np.zeros(50, bool)}).status()
    assert status.verdict == "no_data"
    assert status.details["summary"] == "No usable event in the window is actually positive."


def test_a_class_that_is_never_predicted_counts_as_zero_and_keeps_a_macro_precision_from_holding():
    rows, metric = sample(0), {"name": "precision"} | MACRO
    rows["said"][rows["said"] == "eel"] = "cat"
    (status,) = play(SOURCE, {"metric": metric, "at_least": 0.1}, rows).status()
    assert (status.verdict, status.estimate) == ("undecided", pytest.approx(of_scikit_learn(metric, rows)))
    assert "Class eel has no events" in status.details["summary"]
    dog = of_scikit_learn({"name": "precision", "class": "dog"} | TEXT, rows)
    assert [status.details["groups"][pet]["estimate"] for pet in ("dog", "eel")] == [pytest.approx(dog), None]


def test_labels_drawn_mostly_from_flagged_events_give_the_true_recall():
    rng, rows = np.random.default_rng(1), sample(0, 60_000)
    chance = np.where(rows["p"], 0.8, 0.1)
    drawn = np.flatnonzero(rng.random(len(chance)) < chance)
    truth = {"fields": {"a": "bool"}, "sampling": "weighted", "probability": "c", "min_probability": 0.1}
    source = {"id": "id", "fields": {"p": "bool", "c": "number"}, "truth": truth}
    events = {"id": np.arange(len(chance)), "p": rows["p"], "c": chance}
    rule, labels = (
        {"metric": {"name": "recall"} | BINARY, "at_least": 0.92},
        {"id": drawn, "a": rows["a"][drawn]},
    )
    (status,) = play(source, rule, events, labels).status()
    assert (status.verdict, status.estimate) == ("violated", pytest.approx(0.85, abs=0.02))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"metric": {"name": "recall"} | TEXT}, "needs `class`, or `average: macro`"),
        ({"metric": {"name": "recall", "predicted": "said", "actual": "a"}}, "where text is needed"),
        ({"metric": {"name": "recall", "predicted": "q", "actual": "a"}}, "unknown field 'q'"),
        ({"metric": {"name": "recall", "class": "cat"} | BINARY}, "'cat' is no value"),
        ({"metric": {"name": "f1"} | MACRO | {"classes": ["cat", "cat"]}}, "listed twice"),
        ({"metric": {"name": "f1"} | MACRO, "unit": "user"}, "cannot be counted by `unit`"),
        ({"metric": {"name": "f1", "average": "macro"} | TEXT}, "goes with `classes`"),
        ({"metric": {"name": "mae", "class": 1} | PRICE}, "belong to precision"),
        ({"metric": {"name": "mae"} | PRICE, "range": [5, 9]}, "write [0, largest]"),
        (
            {"metric": {"name": "mae"} | PRICE, "compared_with": "reference", "at_most": 0},
            "needs `range: [0, largest error]`",
        ),
        ({"metric": {"name": "recall"} | BINARY, "at_most": 90}, "did you mean 90%?"),
    ],
)
def test_a_mistake_is_named(keys, message):
    try:
        rule = KINDS["metric"].model_validate({"name": "c", "source": "s", "at_most": 0.5} | keys)
        found = " ".join(problem.message for problem in rule.problems(pipeline(SOURCE).source))
    except ValidationError as error:
        found = str(error)
    assert message in found
