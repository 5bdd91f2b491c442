"""`guardband.replay`, as a notebook uses it."""

import gc
import html
import os
import subprocess
import sys
import uuid
from datetime import timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import yaml

import guardband
from guardband import replay_dataframe_io, replaying
from tests.support.cli import guardband_json

pytestmark = pytest.mark.slow

RULES = {
    "sources": {
        "chat": {
            "type": "http",
            "id": "request_id",
            "time": "ts",
            "version": "model",
            "fields": {"model": "text", "flagged": "bool"},
            "truth": {"fields": {"harmful": "bool"}, "sampling": "random"},
        }
    },
    "constraints": [
        {"name": "flagged", "source": "chat", "mean": "flagged", "at_most": "5%"},
        {"name": "harm", "source": "chat", "mean": "harmful", "at_most": 1e-01},
    ],
}


@pytest.fixture(scope="module")
def events():
    rng, count = np.random.default_rng(0), 4000
    model = np.where(np.arange(count) % 2, "v1", "<b>v2")
    return pd.DataFrame(
        {
            "Request ID": np.arange(count),
            "model": pd.Categorical(model),
            "flagged": rng.random(count) < np.where(model == "v1", 0.01, 0.3),
            "prompt": "private",
            "tensor": object(),
        },
        index=pd.date_range("2026-01-01", periods=count, freq="min", tz="Europe/Berlin", name="ts"),
    )


@pytest.fixture(scope="module")
def answers():
    return pd.DataFrame({"request_id": range(0, 4000, 5), "harmful": False})


@pytest.fixture(scope="module")
def result(events, answers):
    return guardband.replay(RULES, events=events, labels=answers)


def test_dataframes_and_a_dict_give_what_the_command_gives_for_files(result, events, answers, tmp_path):
    (tmp_path / "g.yaml").write_text(yaml.safe_dump(RULES))
    events.drop(columns="tensor").to_csv(tmp_path / "e.csv")
    answers.to_csv(tmp_path / "l.csv")
    printed = guardband_json("replay", "g.yaml", "--input", "e.csv", "--labels", "l.csv", cwd=tmp_path)
    assert result.json == printed
    assert list(result.verdicts) == list(printed["constraints"][0]) == replaying._VERDICT.split()
    assert set(result.incidents) == set(printed["incidents"][0]) == set(replaying._INCIDENT.split())
    assert sorted(result.verdicts.verdict) == ["holds", "holds", "holds", "violated"]
    assert result.incidents.opened_at[0] == pd.Timestamp(printed["incidents"][0]["opened_at"])


def test_the_history_has_each_day_alone(result, events):
    history = result.history(step="1d").query("name == 'flagged'")
    days = events.groupby(["model", events.index.tz_convert("UTC").floor("D")]).flagged
    assert [(one["model"], at) for one, at in zip(history["slice"], history["at"], strict=True)] == list(
        days.groups
    )
    assert list(history.n) == list(days.size()) and list(history.estimate) == pytest.approx(list(days.mean()))


def test_a_notebook_shows_the_report_in_a_frame_that_runs_no_script(result):
    shown = result._repr_html_()
    assert (
        shown.startswith("<div><iframe sandbox ")
        and html.escape(result.report.partition("<head>")[2]) in shown
    )
    assert "&lt;b&gt;v2" in result.report and "<b>v2" not in result.report and "<svg" in result.report
    assert repr(result) == "<Replay: 3 holds, 1 violated; incidents: 1>"


def test_only_declared_columns_reach_the_disk_and_they_go_with_the_result(events):
    healthy = events.query("model == 'v1'").reset_index().astype({"flagged": object})
    healthy.loc[0, "flagged"] = "perhaps"
    with pytest.warns(UserWarning, match="chat: 0 events were rejected, and 1 values could not be read"):
        result = guardband.replay(
            RULES, {"chat": [healthy[:100], pa.table(healthy.iloc[100:, :4].astype(str))]}
        )
    assert result.verdicts.n[0] == 1999
    assert result.incidents.empty and "opened_at" in result.incidents
    folder = result._folder
    assert list(pd.read_parquet(folder / "events")) == ["ts", "Request ID", "model", "flagged"]
    del result
    gc.collect()
    assert not folder.exists()


def test_a_mistake_raises_with_its_cause(events):
    with pytest.raises(
        guardband.Error, match=r"^events: .* no column 'request_id'; did you mean 'reqest_id'"
    ):
        guardband.replay(RULES, events.rename(columns={"Request ID": "reqest_id"}))
    with pytest.raises(guardband.Error, match=r"^rules: constraints\[0\].*flaged"):
        guardband.replay(RULES | {"constraints": [RULES["constraints"][0] | {"mean": "flaged"}]}, events)
    with pytest.raises(guardband.Error, match="expected a DataFrame or a path, and got ndarray"):
        guardband.replay(RULES, np.zeros(3))
    with pytest.raises(guardband.Error, match="`events` must be a DataFrame or a path"):
        guardband.replay(RULES, None)


def test_a_dict_may_hold_timedeltas_and_numpys_numbers(events):
    constraint = RULES["constraints"][0] | {"at_most": np.float32(0.5), "window": timedelta(hours=2)}
    verdicts = guardband.replay(RULES | {"constraints": [constraint]}, events).verdicts
    assert [one["at_most"] for one in verdicts.limit] == [0.5, 0.5]
    assert all(50 <= n <= 70 for n in verdicts.n)


SCRIPT = """
import guardband, monitor, rules
result = guardband.replay("guardband.yaml", "events.parquet")
print(rules.MINE, monitor.MINE, *result.incidents.name)
open("guardband.yaml", "a").write("# edited")
try:
    result.history()
except guardband.Error as error:
    print(error)
"""


def test_paths_work_beside_the_users_own_rules_and_monitor(events, tmp_path):
    (tmp_path / "guardband.yaml").write_text(yaml.safe_dump(RULES))
    events.drop(columns="tensor").to_parquet(tmp_path / "events.parquet")
    (tmp_path / "monitor").mkdir()
    for name in ("rules.py", "monitor/__init__.py", "connectors.py", "alerting.py"):
        (tmp_path / name).write_text("MINE = 'mine'")
    (tmp_path / "script.py").write_text(SCRIPT)
    env = os.environ | {"PYTHONPATH": f".{os.pathsep}{tmp_path}"}
    done = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, env=env, capture_output=True, text=True
    )
    assert done.stdout.startswith("mine mine flagged\n") and "has changed since" in done.stdout, done.stderr


def test_the_usual_dtypes_keep_their_values(tmp_path):
    frame = pd.DataFrame(
        {
            "loss": [0.5, np.nan],
            "nullable": pd.array([1, None], "Int64"),
            "mixed": [1, "a"],
            "long": [2**70, None],
            "month": pd.period_range("2026-01", periods=2, freq="M"),
            "band": pd.cut([1, 9], [0, 5, 10]),
            "uuid": [uuid.UUID(int=1), None],
            "nested": [{"a": 1}, None],
        }
    )
    replay_dataframe_io.write(replay_dataframe_io.columns_of(frame), set(frame), tmp_path / "f")
    found = pa.parquet.read_table(tmp_path / "f").to_pydict()
    assert np.isnan(found.pop("loss")[1])
    assert found == {
        "nullable": [1, None],
        "mixed": ["1", "a"],
        "long": [str(2**70), None],
        "month": [pd.Timestamp("2026-01-01"), pd.Timestamp("2026-02-01")],
        "band": ["(0, 5]", "(5, 10]"],
        "uuid": ["00000000-0000-0000-0000-000000000001", None],
        "nested": [{"a": 1}, None],
    }
