import numpy as np
import pytest
from scipy.optimize import minimize

from tests.support.engine import play


def check(kkt, *rows, **keys):
    source = {"step": "step", "fields": dict.fromkeys(rows[0], "number")}
    events = [row | {"step": step} for step, row in enumerate(rows)]
    (status,) = play(source, {"kkt": kkt} | keys, events).status()
    return status.verdict, status.details


HARM = {"objective": "loss", "inequalities": [{"multiplier": "lam", "excess": "harm - 0.02"}]}
BOWL = {
    "objective": "(a - 1) ** 2 + (b - 2) ** 2",
    "inequalities": [{"multiplier": "lam", "excess": "a + b - 1", "name": "budget"}],
}
FLOOR = {"objective": "x * x / 2", "inequalities": [{"multiplier": "lam", "excess": "1 - x"}], "dual": "dual"}


def test_harm_above_its_cap_fails_feasibility():
    verdict, details = check(HARM, {"loss": 0.82, "harm": 0.031, "lam": 25})
    assert (verdict, details["lagrangian"]) == ("violated", pytest.approx(1.095))
    assert details["failed"][0] == "feasibility"
    assert details["residuals"]["feasibility"] == pytest.approx(0.011)


def test_a_price_on_a_slack_constraint_fails_slackness():
    _, details = check(HARM, {"loss": 0.82, "harm": 0.018, "lam": 25})
    assert (details["lagrangian"], details["failed"]) == (pytest.approx(0.77), ["slackness"])
    assert check(HARM, {"loss": 0.82, "harm": 0.018, "lam": 25}, tolerance=0.05)[0] == "holds"


def test_an_optimum_holds_and_names_what_binds():
    verdict, details = check(BOWL, {"a": 0, "b": 1, "lam": 2})
    assert (verdict, details["lagrangian"], details["binding"]) == ("holds", 2, ["budget"])


def test_a_negative_multiplier_fails_sign():
    assert check(BOWL, {"a": 0, "b": 1, "lam": -2})[1]["failed"] == ["sign"]


@pytest.mark.parametrize(
    ("lam", "dual", "verdict", "gap"), [(1, 0.5, "holds", 0), (0.5, 0.375, "violated", 0.125)]
)
def test_the_duality_gap_is_the_objective_less_the_dual(lam, dual, verdict, gap):
    found, details = check(FLOOR, {"x": 1, "lam": lam, "dual": dual})
    assert (found, details["duality_gap"]) == (verdict, gap)


def test_a_dual_above_a_feasible_objective_is_impossible():
    _, details = check(FLOOR, {"x": 1, "lam": 1, "dual": 0.7})
    assert details["failed"] == ["duality_gap"]
    assert "impossible" in details["summary"]


def test_a_check_that_lacks_its_value_blocks_holds_and_the_others_still_run():
    assert check(FLOOR, {"x": 1, "lam": 1, "dual": None})[0] == "undecided"
    assert check(FLOOR, {"x": 1, "lam": -1, "dual": None})[1]["failed"] == ["sign"]


def test_only_the_latest_checkpoint_decides():
    kkt = BOWL | {"gradient_norm": "g"}
    early, late = {"a": 0, "b": 1, "lam": 2, "g": 0.3}, {"a": 0, "b": 1, "lam": 2, "g": 0}
    assert check(kkt, late, early)[1]["failed"] == ["stationarity"]
    assert check(kkt, early, late)[0] == "holds"


def test_an_svm_dual_clipped_to_its_box_breaks_the_equality_that_a_proper_solution_meets():
    rng = np.random.default_rng(0)
    y = np.repeat([1.0, -1.0], 10)
    x = rng.normal(size=(20, 2)) + 2 + y[:, None]
    q = np.outer(y, y) * (x @ x.T)

    def loss(alpha):
        return alpha @ q @ alpha / 2 - alpha.sum()

    clipped = np.zeros(20)
    for _ in range(2000):
        clipped = np.clip(clipped - 0.003 * (q @ clipped - 1), 0, 1)
    balance = {"type": "eq", "fun": lambda alpha: alpha @ y}
    proper = minimize(loss, np.zeros(20), method="SLSQP", bounds=[(0, 1)] * 20, constraints=balance).x
    kkt = {"objective": "loss", "equalities": [{"multiplier": "bias", "excess": "balance"}]}
    found = [check(kkt, {"loss": loss(a), "bias": -1.3, "balance": a @ y}) for a in (clipped, proper)]
    assert [(verdict, details["failed"]) for verdict, details in found] == [
        ("violated", ["feasibility"]),
        ("holds", []),
    ]
