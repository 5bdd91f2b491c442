import numpy as np
import pandas as pd
import pytest

from monitor.config import load
from monitor.engine.replays.all_sources import from_files, play
from monitor.scaffolding import draft
from rules.core.errors import InputError

N = 600


def log(seed, **outputs):
    rng = np.random.default_rng(seed)
    columns = {
        "id": np.arange(N) + seed * N,
        "ts": pd.date_range("2026-03-01", periods=N, freq="min"),
        "age": rng.normal(40, 10, N),
        "row": np.arange(N),
        "note": [f"free text {i}" for i in range(N)],
    }
    chance = rng.random(N).round(3)
    return pd.DataFrame(columns | {name: make(rng, chance) for name, make in outputs.items()})


def outcome(rng, chance):
    return (rng.random(N) < chance).astype(int)


def animal(rng, chance):
    return np.array(["cat", "dog", "1"])[(chance * 2.99).astype(int)]


MODELS = {
    "binary": (
        {"y_pred_proba": lambda _, p: p, "y_pred": lambda _, p: p > 0.5, "y_true": outcome},
        ["accuracy", "auc", "calibration"],
    ),
    "only a score": ({"score": lambda _, p: p, "label": outcome}, ["accuracy", "auc", "calibration"]),
    "a probability called a prediction": (
        {"prediction": lambda _, p: p, "target": outcome},
        ["accuracy", "auc", "calibration"],
    ),
    "named classes": ({"predicted_class": animal, "actual": animal}, ["accuracy"]),
    "numbered classes": (
        {"pred": lambda _, p: (p * 5) // 1, "y": lambda rng, _: rng.integers(5, size=N)},
        ["accuracy"],
    ),
    "a target that names the prediction": (
        {"predicted_price": lambda _, p: 900 * p, "price": lambda rng, p: rng.normal(900 * p, 50)},
        ["mae", "calibration"],
    ),
    "a target that names the score": (
        {"churn_proba": lambda _, p: p, "churn": outcome},
        ["accuracy", "auc", "calibration"],
    ),
    "regression": (
        {"Predicted price": lambda _, p: 900 * p, "target": lambda rng, p: rng.normal(900 * p, 50)},
        ["mae", "calibration"],
    ),
}


def drafted(folder, **files):
    """The config and the statuses of a replay, from frames by the names events, labels and reference."""
    paths = {name: folder / f"{name}.csv" for name in files}
    for name, frame in files.items():
        frame.to_csv(paths[name], index=False)
    others = (str(paths[name]) if name in paths else None for name in ("labels", "reference"))
    (folder / "guardband.yaml").write_text(draft(str(paths["events"]), folder, *others))
    config = load(folder / "guardband.yaml", secrets=False)
    labels = {"events": [paths["labels"]]} if "labels" in paths else {}
    return config, play(config, from_files(config, {"events": [paths["events"]]}, labels)).statuses


@pytest.mark.slow
@pytest.mark.parametrize("given", ["", "labels", "reference", "labels reference", "labels unlabelled"])
@pytest.mark.parametrize("model", MODELS)
def test_the_usual_rules_are_drafted_and_run_as_they_are(tmp_path, model, given):
    outputs, names = MODELS[model]
    events, target = log(1, **outputs), list(outputs)[-1]
    files = {"events": events}
    if "labels" in given:
        files = {"events": events.drop(columns=target), "labels": events[["id", target]][::-1]}
    if "reference" in given or "unlabelled" in given:
        files["reference"] = log(0, **outputs).drop(columns=[target] * ("unlabelled" in given))
    config, statuses = drafted(tmp_path, **files)
    assert [rule.name for rule in config.constraints] == [*names, "inputs", "outputs"]
    assert config.constraints[0].uses_reference == ("unlabelled" not in given)
    assert config.constraint("inputs").drift == ("age",)
    assert all(status.estimate is not None for status in statuses)


def test_a_reference_without_a_model_gives_drift_alone(tmp_path):
    config, _ = drafted(tmp_path, events=log(1), reference=log(0))
    assert [rule.kind for rule in config.constraints] == ["drift"]


def test_a_draft_says_when_it_found_no_target(tmp_path):
    drafted(tmp_path, events=log(1, y_pred=animal), reference=log(0, y_pred=animal))
    assert "No target was found" in (tmp_path / "guardband.yaml").read_text()


@pytest.mark.parametrize("name", ["__index_level_0__", "Unnamed: 0", "index"])
def test_the_index_of_a_shuffled_dataframe_is_no_input(tmp_path, name):
    index = {name: lambda rng, _: rng.permutation(N)}
    config, _ = drafted(tmp_path, events=log(1, **index), reference=log(0, **index))
    assert config.constraint("inputs").drift == ("age",)


def test_parquets_categories_stay_text_even_if_they_look_like_numbers(tmp_path):
    columns = {"doors": pd.Categorical([3, 5]), "share": pd.Categorical(["10%", "20%"]), "age": [3, 5]}
    pd.DataFrame(columns).to_parquet(tmp_path / "cars.parquet")
    (tmp_path / "guardband.yaml").write_text(draft(str(tmp_path / "cars.parquet"), tmp_path))
    fields = load(tmp_path / "guardband.yaml", secrets=False).sources["cars"].fields
    assert [field.type for field in fields.values()] == ["text", "text", "number"]


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"events": log(1).drop(columns="id"), "labels": log(1)}, "needs an id in the events"),
        ({"events": log(1), "labels": pd.DataFrame({"key": [1], "y": [1]})}, "has no column 'id'"),
        ({"events": log(1), "labels": log(1)[["id", "age"]]}, "holds no labels"),
        ({"events": log(1), "reference": pd.DataFrame({"other": [1]})}, "none of the events' columns"),
    ],
)
def test_files_that_do_not_fit_together_are_refused(tmp_path, files, words):
    with pytest.raises(InputError, match=words):
        drafted(tmp_path, **files)
