"""From a model's files to a report, with `init` and `replay` and no editing, on NannyML's data."""

import html

import pytest

from tests.support.cli import guardband, guardband_json
from tests.support.datasets import nannyml_dataset


def replayed(folder, *names):
    events, labels, reference = map(nannyml_dataset, names)
    guardband("init", events, "--labels", labels, "--reference", reference, cwd=folder)
    result = guardband_json("replay", "--input", events, "--labels", labels, "--report", "r.html", cwd=folder)
    return result, html.unescape((folder / "r.html").read_text())


def fields_of(result, name):
    return sorted(one["slice"]["field"] for one in result["incidents"] if one["name"] == name)


def test_car_loans_lose_accuracy_once_and_just_the_fields_that_changed_are_named(tmp_path):
    names = (f"synthetic_car_loan_{part}.csv" for part in ("analysis", "analysis_target", "reference"))
    result, report = replayed(tmp_path, *names)
    changed = ["car_value", "loan_length", "repaid_loan_on_prev_car", "salary_range"]
    assert fields_of(result, "inputs") == changed
    assert fields_of(result, "outputs") == ["y_pred_proba"]
    (drop,) = (one for one in result["incidents"] if one["name"] == "accuracy")
    assert drop["estimate"] < -0.02
    # The data changes halfway, and stays so.
    assert all(one["opened_at"] > "2019-03-31" and not one["closed_at"] for one in result["incidents"])
    assert {one["verdict"] for one in result["constraints"] if one["name"] == "inputs"} == {
        "holds",
        "violated",
    }
    assert "change in accuracy of y_pred against repaid from the reference" in report
    assert "The median of car_value rose from " in report
    assert all(f"field={field}" in report or f">{field}<" in report for field in changed)
    assert report.count('<table class="distribution">') >= 5


def test_car_prices_drift_without_a_rise_in_the_error(tmp_path):
    names = (f"regression_synthetic_{part}.csv" for part in ("analysis", "analysis_targets", "reference"))
    result, _ = replayed(tmp_path, *names)
    assert {"accident_count", "fuel", "transmission"} <= set(fields_of(result, "inputs"))
    assert all(one["opened_at"] > "2017-02-28" for one in result["incidents"])
    (mae,) = (one for one in result["constraints"] if one["name"] == "mae")
    assert (mae["verdict"], mae["estimate"]) == ("holds", pytest.approx(-71.35, abs=0.01))
