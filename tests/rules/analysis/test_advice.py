from itertools import product

import numpy as np
import pyarrow as pa
import pytest
from scipy.optimize import linprog

from rules.analysis.advice.advise import AdviceQuestion, advise
from rules.core.errors import InputError
from rules.core.frame import CHANCE, SIGN
from rules.spec.expressions import Expression
from tests.support.engine import pipeline, ready

SOURCE = {"fields": {"score": "number", "flag": "bool", "bad": "bool", "group": "text"}}
FPR = {"name": "fpr", "mean": "flag", "where": "not bad", "at_most": 0.05}
RECALL = {"name": "recall", "mean": "flag", "where": "bad", "at_least": 0.9}
PRECISION = {"name": "precision", "mean": "bad", "where": "flag", "at_least": 0.85}
PARITY = {"name": "parity", "gap": {"of": "flag", "across": "group"}, "at_most": 0.02}
FOUR_FIFTHS = {"name": "ratio", "gap": {"of": "flag", "across": "group", "as": "ratio"}, "at_least": 0.8}
CONTROL = {"name": "control", "gap": {"of": "flag", "across": "group", "baseline": "a"}, "at_most": 0.05}


def people(count=2000, seed=0, digits=9):
    rng = np.random.default_rng(seed)
    second = rng.random(count) < 0.4
    bad = rng.random(count) < np.where(second, 0.55, 0.25)
    score = (rng.normal(size=count) + 1.5 * bad).round(digits)
    return {"score": score, "flag": score >= 0, "bad": bad, "group": np.where(second, "b", "a")}


def ask(columns, *rules, per="group", minimize="flag != bad"):
    source = SOURCE | ({"time": "t"} if "time" in columns else {})
    engine, frame = pipeline(source, *rules), ready(**columns).frame
    constraints = [evaluator.constraint for evaluator in engine.evaluators.values()]
    return advise(
        AdviceQuestion("score", "flag", Expression(minimize), per), engine.source, constraints, frame, frame
    )


def chance_of_flag(columns, thresholds):
    return sum(
        one["weight"] * (columns["score"] >= one["threshold"]) * (columns["group"] == one["group"])
        for one in thresholds
    )


def every_choice(columns):
    """For each group, a row for each threshold: who is flagged."""
    score = columns["score"]
    return [(score >= np.append(np.unique(score), np.inf)[:, None]) & (columns["group"] == g) for g in "ab"]


@pytest.mark.parametrize("seed", range(4))
def test_it_finds_the_optimum_of_the_whole_program_and_its_thresholds_achieve_it(seed):
    columns = people(400, seed)
    bad, sign = columns["bad"], np.where(columns["group"] == "a", 1, -1)
    choices = every_choice(columns)
    flags, parity = np.vstack(choices), sign / np.where(sign > 0, (sign > 0).sum(), (sign < 0).sum())
    whole = linprog(
        flags @ (1 - 2.0 * bad) / len(bad),
        A_ub=[flags @ parity, -(flags @ parity), flags[:, ~bad].mean(axis=1)],
        b_ub=[0.02, 0.02, 0.05],
        A_eq=np.repeat(np.eye(2), len(choices[0]), axis=1),
        b_eq=[1, 1],
    )
    advice = ask(columns, PARITY, FPR)
    assert advice["objective"] == pytest.approx(bad.mean() + whole.fun)
    flagged = chance_of_flag(columns, advice["thresholds"])
    assert np.abs(flagged - bad).mean() == pytest.approx(advice["objective"])
    assert advice["values"] == pytest.approx({"parity": abs(flagged @ parity), "fpr": flagged[~bad].mean()})
    assert advice["today"]["objective"] == pytest.approx((columns["flag"] != bad).mean())


def test_the_best_single_thresholds_are_those_that_trying_every_pair_finds():
    columns = people(digits=1)
    bad, first = columns["bad"], columns["group"] == "a"
    pairs = (a | b for a, b in product(*every_choice(columns)))
    least = min(
        (flag != bad).mean() for flag in pairs if abs(flag[first].mean() - flag[~first].mean()) <= 0.02
    )
    advice = ask(columns, PARITY)
    assert advice["objective"] <= advice["best_single"]["objective"] == pytest.approx(least)
    assert advice["best_single"]["proved_best"]


def test_with_many_scores_single_thresholds_come_close_to_the_mixture():
    advice = ask(people(100_000), PARITY, RECALL)
    assert advice["best_single"]["feasible"]
    assert advice["best_single"]["objective"] < advice["objective"] + 1e-3


@pytest.mark.parametrize(
    "rule", [FPR, RECALL, PRECISION, PARITY, FOUR_FIFTHS, CONTROL], ids=lambda r: r["name"]
)
def test_moving_a_limit_moves_the_objective_by_its_shadow_price(rule):
    key, step = ("at_most", -1e-5) if "at_most" in rule else ("at_least", 1e-5)
    before, after = ask(people(), rule), ask(people(), rule | {key: rule[key] + step})
    price = before["shadow_prices"][rule["name"]]
    assert price > 0
    assert after["objective"] - before["objective"] == pytest.approx(price * 1e-5, rel=0.01)


def test_a_limit_that_does_not_bind_is_free():
    assert ask(people(), FPR | {"at_most": 0.9})["shadow_prices"] == {"fpr": 0}


def test_every_limit_can_be_tightened_by_the_room_and_no_further():
    room = ask(people(), FPR | {"at_most": 0.3}, RECALL | {"at_least": 0.6})["room"]
    for share, feasible in ((room - 1e-4, True), (room + 1e-4, False)):
        rules = FPR | {"at_most": 0.3 * (1 - share)}, RECALL | {"at_least": 0.6 * (1 + share)}
        assert ask(people(), *rules)["feasible"] == feasible


@pytest.mark.parametrize("other", [FPR, PRECISION], ids=lambda r: r["name"])
def test_a_conflict_is_named_with_the_least_move_that_ends_it(other):
    rules = {rule["name"]: rule for rule in (PARITY | {"at_most": 0.9}, other, RECALL)}
    advice = ask(people(), *rules.values())
    assert (advice["feasible"], advice["objective"]) == (False, None)
    assert advice["conflicts"] == [other["name"], "recall"]
    for name, move in advice["moves"].items():
        key, outward = ("at_most", 1e-4) if "at_most" in rules[name] else ("at_least", -1e-4)
        for nudge in (outward, -outward):
            moved = rules | {name: rules[name] | {key: move["to"][key] + nudge}}
            assert ask(people(), *moved.values())["feasible"] == (nudge == outward)


def test_the_conflict_is_a_smallest_one():
    alone = {"name": "error", "mean": "flag != bad", "at_most": 0.01}
    advice = ask(people(), alone, FPR, RECALL)
    assert advice["conflicts"] == ["error"]
    assert not advice["moves"]["error"]["enough"]


def test_every_slice_must_meet_its_limit():
    columns = people()
    flagged = chance_of_flag(columns, ask(columns, FPR | {"by": "group"})["thresholds"])
    assert all(flagged[~columns["bad"] & (columns["group"] == g)].mean() <= 0.05 + 1e-9 for g in "ab")


def test_never_and_quantile_limit_a_share_of_events():
    columns = people()
    advice = ask(columns, {"never": "not flag and bad"}, per=None)
    assert max(one["threshold"] for one in advice["thresholds"]) <= columns["score"][columns["bad"]].min()
    tail = {"quantile": {"of": "score * (1 - flag)", "q": 0.99}, "at_most": 0.2}
    flagged = chance_of_flag(columns, ask(columns, tail)["thresholds"])
    assert ((columns["score"] > 0.2) * (1 - flagged)).mean() == pytest.approx(0.01)


def test_a_constraint_that_is_left_out_and_reads_the_decision_leaves_feasibility_unknown():
    calibration = {"name": "ppv", "gap": {"of": "bad", "across": "group"}, "where": "flag", "at_most": 0.1}
    gauge = {"name": "gauge", "value": "score", "at_most": 1}
    advice = ask(people(), calibration, gauge)
    assert (advice["skipped"].keys(), advice["unchecked"]) == ({"ppv", "gauge"}, ["ppv"])
    assert [choice["feasible"] for choice in (advice, advice["best_single"], advice["today"])] == [None] * 3
    assert ask(people(), gauge)["feasible"] is True
    assert ask(people(), calibration, FPR, RECALL)["feasible"] is False


def test_a_gap_whose_declared_group_has_no_events_is_unchecked():
    rule = PARITY | {"gap": PARITY["gap"] | {"groups": ["a", "b", "c"]}}
    assert ask(people(), rule)["skipped"] == {"parity": "its group c has no events"}


def test_a_budget_on_the_decisions_is_met_at_its_price():
    columns, budget = people(), {"name": "reviews", "total": "flag", "at_most": 200.5}
    advice, tighter = ask(columns, budget), ask(columns, budget | {"at_most": 200.4})
    assert chance_of_flag(columns, advice["thresholds"]).sum() == pytest.approx(200.5)
    assert tighter["objective"] - advice["objective"] == pytest.approx(
        advice["shadow_prices"]["reviews"] / 10
    )


@pytest.mark.parametrize(("window", "feasible"), [("1h", True), ("10m", None)])
def test_a_budget_is_checked_only_on_events_that_fit_its_window(window, feasible):
    budget = {"total": "flag", "at_most": 200, "window": window}
    assert ask(people() | {"time": np.arange(2000)}, budget)["feasible"] is feasible


def test_a_limit_that_is_met_only_by_deciding_nothing_says_so():
    columns = {"score": [1, 2], "flag": [0, 0], "bad": [1, 0], "group": ["a"] * 2}
    assert "precision is met only because" in ask(columns, PRECISION)["notes"][0]


def test_a_constraint_that_reads_the_score_in_place_of_the_decision_is_pointed_out():
    assert "fpr does not read `flag`" in ask(people(), FPR | {"mean": "score >= 0"})["notes"][0]


def test_a_label_counts_by_its_inverse_chance_and_one_taken_back_not_at_all():
    columns = {"score": [1, 1, 1, 1], "flag": [0] * 4, "bad": [1, 0, 1, 1], "group": ["a"] * 4}
    advice = ask(columns | {CHANCE: [1, 0.25, 1, 1], SIGN: [1, 1, 1, -1]})
    assert (advice["objective"], advice["n"]) == (pytest.approx(0.2), 2)
    assert advice["thresholds"][0]["threshold"] > 1


def test_rows_without_a_score_or_a_label_are_left_out_and_counted():
    columns = {"score": [1, np.nan, 0, 2], "flag": [np.nan] * 4, "bad": [1, 1, 0, np.nan], "group": ["a"] * 4}
    advice = ask(columns)
    assert (advice["objective"], advice["today"], len(advice["notes"])) == (0, None, 3)


def test_too_many_groups_are_refused():
    columns = people() | {"group": pa.array(np.arange(2000)).cast(pa.string())}
    with pytest.raises(InputError, match="at most 200"):
        ask(columns)


def test_a_limit_that_was_written_in_percent_is_shown_so():
    columns = people()
    columns["score"] = 1 / (1 + np.exp(-columns["score"]))
    rule = {"mean": "score * flag", "range": [0, 1]}
    advice = ask(columns, rule | {"at_most": "2%"}, rule | {"at_most": 0.02})
    assert [one["percent"] for one in advice["constraints"].values()] == [True, False]


def test_an_open_audit_that_was_answered_later_is_not_reported_as_left_out():
    columns = {"score": [1, 1, 1], "flag": [0] * 3, "bad": [np.nan, np.nan, 1], "group": ["a"] * 3}
    assert len(ask(columns | {SIGN: [1, -1, 1]})["notes"]) == 1
