"""A real MLflow tracking server on loopback, from the environment in `$GUARDBAND_TOOLS/mlflow`."""

import contextlib
import os
import signal
import time
from pathlib import Path

import httpx
import pytest

from tests.support.programs import ROOT, eventually, free_port, running


class Mlflow:
    def __init__(self, url):
        self.url = url

    def post(self, path, **body):
        reply = httpx.post(f"{self.url}/api/2.0/mlflow/{path}", json=body, timeout=120)
        assert reply.is_success, reply.text
        return reply.json()

    def start_run(self, name="run", experiment="0"):
        return self.post("runs/create", experiment_id=experiment, run_name=name)["run"]["info"]["run_id"]

    def log(self, run, step, at=None, **metrics):
        self.log_all(run, [(step, time.time() if at is None else at, metrics)])

    def log_all(self, run, steps):
        """Log (step, time, metrics) triples."""
        points = [
            {"key": key, "value": value, "step": step, "timestamp": int(at * 1000)}
            for step, at, metrics in steps
            for key, value in metrics.items()
        ]
        for at in range(0, len(points), 1000):
            self.post("runs/log-batch", run_id=run, metrics=points[at : at + 1000])

    def end(self, run):
        self.post("runs/update", run_id=run, status="FINISHED", end_time=int(time.time() * 1000))


@contextlib.contextmanager
def mlflow(folder):
    program = Path(os.environ.get("GUARDBAND_TOOLS", ROOT / ".tools")).resolve() / "mlflow/bin/mlflow"
    if not program.exists():
        pytest.skip("mlflow is not installed")
    port = free_port()
    quiet = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    options = f"--backend-store-uri sqlite:///mlflow.db --host 127.0.0.1 --port {port} --workers 1".split()
    environment = os.environ | quiet | {"MLFLOW_MODEL_CATALOG_URI": ""}
    with running(
        program, "server", *options, log=folder / "log", cwd=folder, env=environment, start_new_session=True
    ) as server:
        try:
            url = f"http://127.0.0.1:{port}"
            eventually(lambda: httpx.get(f"{url}/health").is_success, 240, ignoring=(httpx.HTTPError,))
            yield Mlflow(url)
        finally:
            os.killpg(server.pid, signal.SIGTERM)  # its workers too
