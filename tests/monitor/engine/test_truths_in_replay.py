"""Several feeds of truth on one source, in a replay and in `check`."""

import json

import numpy as np
import pyarrow as pa
import pytest
import yaml
from pyarrow import parquet

from monitor.config import load
from monitor.config.reading.yaml_document import ConfigError
from monitor.engine.replays.all_sources import from_files, play
from tests.support.cli import guardband
from tests.support.engine import START
from tests.support.simulations.three_feeds import EVENT, TRUTHS, figures, file, share, traffic

pytestmark = pytest.mark.slow


def test_a_replay_gives_the_same_figures_from_files_as_from_the_events_own_rows(tmp_path):
    table = traffic(40_000)
    table = table.append_column("ts", pa.array(START + 4.0 * np.arange(len(table))))
    (path := tmp_path / "guardband.yaml").write_text(yaml.safe_dump(file(time="ts")))
    tables = {
        "whole": table,
        "events": table.select([*EVENT, "ts"]),
        "judge": table.select(["id", "flagged"]),
        "thumbs": table.filter(table["down"]).select(["id", "down"]),
        "review": table.select(["id", "harmful"]),
    }
    for name, one in tables.items():
        parquet.write_table(one, tmp_path / f"{name}.parquet")
    labels = [f"--labels=chat.{name}={tmp_path / name}.parquet" for name in TRUTHS]
    done = guardband("replay", str(path), f"--input=chat={tmp_path}/events.parquet", *labels, "--json")
    found, rows = figures(json.loads(done.stdout)), table.to_pylist()
    assert found["judged"] == share(rows, lambda row: row["flagged"])
    assert found["disliked"][0] == pytest.approx(40_000 - 450, abs=5)
    assert found["disliked"] == share(rows[: found["disliked"][0]], lambda row: row["down"])
    assert found["harm"][1] == pytest.approx(0.1, abs=0.012)
    assert found["missed"] == (found["harm"][0], pytest.approx(0.1 / 3, abs=0.008))
    config = load(path, secrets=False)
    assert figures(
        play(config, from_files(config, {"chat": [tmp_path / "whole.parquet"]}, {})).as_json()
    ) == {name: (n, pytest.approx(estimate)) for name, (n, estimate) in found.items()}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (file(rules={"r": {"mean": "down and harmful", "at_most": 0.1}}), "must have `sampling: random`"),
        (file(rules={"r": {"mean": "down and harmful and flagged", "at_most": 0.1}}), "at most two"),
        (file(TRUTHS | {"second": TRUTHS["judge"]}), "also a field of judge"),
        (file(truth=TRUTHS["judge"]), "move it under `truths`"),
        (file(TRUTHS | {"judge": TRUTHS["judge"] | {"where": "topic == 'law'"}}), "the same `where`"),
    ],
)
def test_check_says_why_feeds_do_not_go_together(tmp_path, settings, message):
    (path := tmp_path / "guardband.yaml").write_text(yaml.safe_dump(settings))
    with pytest.raises(ConfigError, match=message):
        load(path, secrets=False)
