"""The benchmarks are too slow for CI, so this checks only that each still loads and is listed."""

import importlib

import pytest

from benchmarks.__main__ import PAGES
from tests.support.programs import ROOT

FILES = [
    path
    for folder in ("simulations", "timings")
    for path in sorted(ROOT.glob(f"benchmarks/{folder}/[!_]*.py"))
]


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_a_benchmark_loads_and_states_its_method(path):
    module = importlib.import_module(f"benchmarks.{path.parent.name}.{path.stem}")
    assert callable(module.measure)
    assert module.__doc__


def test_every_benchmark_has_a_section_of_the_figures():
    assert sorted(name for titles in PAGES.values() for name in titles) == sorted(path.stem for path in FILES)
