import math
import time

import pytest

from connectors import mlflow as connector
from connectors.source import SourceError
from rules.core.frame import STEP
from tests.support.sources import Pull, problems, source

pytestmark = pytest.mark.slow

FIELDS = {"lam": {"type": "number", "from": "dual/lam"}, "cost": "number"}
T = int(time.time()) - 1000


def pulled(server, **keys):
    return Pull(source(type="mlflow", url=server.url, **{"fields": FIELDS} | keys))


def table(rows):
    return [(row[STEP], row["lam"], row["cost"]) for row in rows]


def test_a_host_name_that_mlflow_refuses_is_named_as_the_cause(mlflow_server):
    with (
        pulled(mlflow_server, run_id="r", headers={"Host": "mlflow:5000"}) as pull,
        pytest.raises(SourceError, match=r"403: Invalid Host header.*--allowed-hosts") as refused,
    ):
        pull.read()
    assert "bearer_token" not in str(refused.value)


def test_metrics_of_one_step_share_a_row_across_pages(mlflow_server, monkeypatch):
    monkeypatch.setattr(connector, "PAGE", 4)
    run = mlflow_server.start_run()
    mlflow_server.log_all(run, [(s, T + s, {"dual/lam": s / 2}) for s in range(13)])
    mlflow_server.log_all(run, [(s, T + s + 0.5, {"cost": s}) for s in range(0, 13, 3)])
    with pulled(mlflow_server, run_id=run) as pull:
        assert table(pull.read()) == [(s, s / 2, None if s % 3 else s) for s in range(13)]
        assert not pull.read() and not any(batch.rejected for batch in pull.batches)


def test_a_step_waits_for_its_other_metrics_but_not_for_ever(mlflow_server):
    run = mlflow_server.start_run()
    mlflow_server.log(run, 0, T, **{"dual/lam": 1})
    with pulled(mlflow_server, run_id=run) as pull:
        assert not pull.read(T + 1) and pull.details["never_logged"] == ["cost"]
        mlflow_server.log(run, 0, T + 2, cost=5)
        mlflow_server.log(run, 1, T + 3, cost=6)
        pull.restart()
        assert table(pull.read(T + 4)) == [(0, 1, 5)]
        assert table(pull.read(T + 64)) == [(1, None, 6)]
        mlflow_server.log(run, 2, T + 65, cost=7)
        mlflow_server.end(run)
        assert table(pull.read(T + 66)) == [(2, None, 7)]
        mlflow_server.log(run, 3, T + 70, cost=8)
        assert table(pull.read(T + 71)) == [(3, None, 8)]


def test_old_steps_that_are_logged_between_the_reads_of_two_metrics_stay_whole(mlflow_server, monkeypatch):
    run, history = mlflow_server.start_run(), connector.MlflowReader._history

    def then_log(*arguments):
        monkeypatch.undo()
        page = history(*arguments)
        mlflow_server.log_all(run, [(s, T + s, {"dual/lam": s, "cost": s}) for s in range(3)])
        return page

    monkeypatch.setattr(connector.MlflowReader, "_history", then_log)
    with pulled(mlflow_server, run_id=run) as pull:
        pull.read(), pull.read()
    assert table(pull.rows) == [(s, s, s) for s in range(3)]


def test_a_metric_that_an_edit_adds_brings_no_old_steps(mlflow_server):
    run = mlflow_server.start_run()
    mlflow_server.log_all(run, [(s, T + s, {"dual/lam": s, "cost": s}) for s in range(3)])
    with pulled(mlflow_server, run_id=run, fields={"cost": "number"}) as pull:
        pull.read()
        pull.restart(pulled(mlflow_server, run_id=run).settings)
        mlflow_server.log(run, 3, T + 3, cost=3, **{"dual/lam": 3})
        assert table(pull.read()) == [(3, 3, 3)]


@pytest.mark.parametrize("page", [2, 100])
def test_a_point_stamped_behind_those_read_is_rejected_once_with_its_cause(mlflow_server, monkeypatch, page):
    monkeypatch.setattr(connector, "PAGE", page)
    run = mlflow_server.start_run()
    mlflow_server.log_all(run, [(s, T + s, {"cost": s}) for s in (0, 2, 3, 4, 5, 6)])
    with pulled(mlflow_server, run_id=run, fields={"cost": "number"}) as pull:
        pull.read()
        mlflow_server.log_all(run, [(s, T + s, {"cost": s}) for s in (1, 7)])
        pull.read(), pull.read()
    assert [row[STEP] for row in pull.rows] == [0, 2, 3, 4, 5, 6, 7]
    (reason,) = (reason for batch in pull.batches for reason in batch.reasons)
    assert "'cost' is stamped earlier" in reason and sum(batch.rejected for batch in pull.batches) == 1


def test_a_resumed_run_goes_back_in_steps_and_nan_stays_unusable(mlflow_server):
    run = mlflow_server.start_run()
    steps = enumerate([(1, 0), (2, "NaN"), (3, 1), (2, 1)])
    mlflow_server.log_all(run, [(step, T + at, {"dual/lam": at, "cost": cost}) for at, (step, cost) in steps])
    with pulled(mlflow_server, run_id=run) as pull:
        rows = pull.read()
    assert [row[:2] for row in table(rows)] == [(1, 0), (2, 1), (3, 2), (2, 3)] and math.isnan(
        rows[1]["cost"]
    )


def test_an_experiment_is_followed_into_runs_that_start_later(mlflow_server):
    experiment = mlflow_server.post("experiments/create", name="safe & sound")["experiment_id"]
    fields = {"cost": "number", "run_name": "text", "seed": {"type": "text", "from": "params.seed"}}
    with pulled(mlflow_server, experiment="safe & sound", fields=fields, version="run_name") as pull:
        assert pull.reader.probe() == "0 runs; never logged: cost"
        for seed in "12":
            run = mlflow_server.start_run(f"run-{seed}", experiment)
            mlflow_server.post("runs/log-parameter", run_id=run, key="seed", value=seed)
            mlflow_server.log(run, 0, cost=1)
            mlflow_server.end(run)
            assert [(row["run_name"], row["seed"]) for row in pull.read()] == [(f"run-{seed}", seed)]


def test_an_unknown_run_is_named(mlflow_server):
    with pulled(mlflow_server, run_id="abc") as pull, pytest.raises(SourceError, match=r"404.*abc"):
        pull.read()


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({}, "either `run_id`"),
        ({"experiment": "e"}, "would mix"),
        ({"run_id": "a", "fields": {}}, "declare the"),
    ],
)
def test_settings_that_cannot_work_are_refused(keys, cause):
    assert cause in problems(type="mlflow", url="http://127.0.0.1:1", **{"fields": FIELDS} | keys)
