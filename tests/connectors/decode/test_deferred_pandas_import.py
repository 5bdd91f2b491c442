"""`replay` starts without pandas, and still reads the input that needs it."""

import numpy as np
import pandas as pd
import pytest

from connectors.decode.time_column import MANY
from tests.support.cli import guardband, guardband_json

pytestmark = pytest.mark.slow

RULES = """
sources:
  s: {type: http, time: ts, time_format: %s, fields: {bad: bool, batch: text}}
constraints:
  - {name: harm, source: s, mean: bad, at_most: 0.5, by: batch}
"""


def events(count):
    stamps = pd.Timestamp("2026-01-01 00:00:00.000000001") + pd.to_timedelta(np.arange(count), "s")
    return pd.DataFrame({"ts": stamps, "bad": np.arange(count) % 10 // 9, "batch": stamps[0]})


@pytest.mark.parametrize("name", ["events.csv", "events.parquet"])
def test_a_plain_file_is_replayed_without_importing_pandas(tmp_path, name):
    (tmp_path / "guardband.yaml").write_text(RULES % "null")
    events(1000).to_csv(tmp_path / "events.csv", index=False)
    events(1000).astype({"ts": "datetime64[ms]", "batch": "datetime64[us]"}).to_parquet(
        tmp_path / "events.parquet"
    )
    done = guardband("replay", "--input", name, cwd=tmp_path, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "10%" in done.stdout and "pyarrow.csv" in done.stderr and "pandas.core" not in done.stderr


@pytest.mark.parametrize("name", ["events.csv", "events.parquet"])
def test_many_times_in_a_format_and_text_with_nanoseconds_are_read(tmp_path, name):
    (tmp_path / "guardband.yaml").write_text(RULES % "'%d.%m.%Y %H:%M:%S'")
    events(MANY).to_csv(tmp_path / "events.csv", index=False, date_format="%d.%m.%Y %H:%M:%S")
    events(MANY).to_parquet(tmp_path / "events.parquet")
    (row,) = guardband_json("replay", "--input", name, cwd=tmp_path)["constraints"]
    assert (row["n"], row["estimate"]) == (MANY, pytest.approx(0.1))
