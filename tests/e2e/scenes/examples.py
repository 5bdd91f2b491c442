"""Scenes for the folders of `examples/`."""

import re
import shutil
from pathlib import Path

import pytest

from tests.e2e.scenes import scene
from tests.support.datasets import dataset
from tests.support.programs import eventually


@scene("examples/compas/README.md")
def compas(reader, place):
    reader.copy(Path(place).parent)
    shutil.copy(dataset("compas_two_year.csv"), reader.folder / "compas-scores-two-years.csv")
    reader.through("guardband replay")
    reader.rules(f"{(reader.folder / 'guardband.yaml').read_text()}evaluate_every: 200ms")
    reader.through("curl")
    eventually(lambda: reader.pagerduty.pages and reader.slack.texts)
    assert re.search(r"race=African-American +violated", reader.through("guardband status"))


@scene("examples/cancelled-flights/README.md")
def cancelled_flights(reader, place):
    reader.copy(Path(place).parent)
    shutil.copy(dataset("nyc_flights_2013_h1.parquet"), reader.folder / "flights.parquet")
    printed = reader.through("guardband explain")
    assert (printed.count(", opened "), printed.count("1. distance")) == (14, 5)


@scene("examples/ab-test/guardband.yaml")
def ab_test(reader, place):
    reader.copy(Path(place).parent)
    shutil.copy(dataset("zozo_bandit_clicks.csv"), reader.folder / "zozo_bandit_clicks.csv")
    assert re.search(r"policy=bts +holds", reader.through("guardband replay"))


@scene("examples/rlhf-kl/README.md", "examples/safe-rl/README.md")
def trainer(reader, place):
    reader.copy(Path(place).parent)
    assert "violated" in reader.through("guardband replay")


@scene("examples/shared-limit/README.md")
def shared_limit(reader, place):
    reader.copy(Path(place).parent)
    *_, last = reader.through("python sites.py").splitlines()
    assert float(last.split()[2].removesuffix("%")) == pytest.approx(2, abs=0.5)
