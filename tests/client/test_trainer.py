"""The callback, with the real `Trainer` from the environment in `$GUARDBAND_TOOLS/trainer`."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.support.daemon import daemon
from tests.support.programs import ROOT

pytestmark = pytest.mark.slow

RULES = """
sources:
  training: {type: http, step: step, version: run, fields: {run: text, loss: number}}
constraints:
  - {name: memorising, source: training, value: loss, at_least: 2, hard: true, kill: training}
  - {name: sum, source: training, total: loss, where: "loss > 0", at_most: 1e9}
switches:
  training: {mode: automatic}
"""


def test_a_run_sends_its_metrics_by_step_and_stops_after_a_checkpoint(tmp_path):
    python = Path(os.environ.get("GUARDBAND_TOOLS", ROOT / ".tools")).resolve() / "trainer/bin/python"
    if not python.exists():
        pytest.skip("transformers is not installed")
    with daemon(tmp_path, RULES, in_process=True) as d:
        env = {"GUARDBAND_URL": d.url, "PYTHONPATH": str(ROOT / "client/src"), "HF_HUB_OFFLINE": "1"}
        script = Path(__file__).with_name("train_tiny_model.py")
        done = subprocess.run(
            [python, script], cwd=tmp_path, env=os.environ | env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        (incident,) = d.judged()["incidents"]
        total = d.series("sum", run="tiny")

    result = json.loads((tmp_path / "result-0.json").read_text())
    assert result["stopped"] and incident["opened_step"] <= result["step"] < 3000
    (checkpoint,) = (tmp_path / "out").glob("checkpoint-*")
    assert checkpoint.name == f"checkpoint-{result['step']}" and (checkpoint / "optimizer.pt").exists()
    logs = json.loads((checkpoint / "trainer_state.json").read_text())["log_history"]
    assert incident["opened_step"] >= next(one["step"] for one in logs if one["loss"] < 2) > 1
    assert total["n"] == result["step"]
    assert total["estimate"] == pytest.approx(sum(one["loss"] for one in logs))
