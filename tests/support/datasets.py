import os
from pathlib import Path

import pytest

from tests.support.programs import ROOT


def dataset(name):
    """The path of a public data file, which is never committed."""
    path = Path(os.environ.get("GUARDBAND_DATASETS", "datasets")) / name
    if not path.exists():
        pytest.skip(f"{name} is not in GUARDBAND_DATASETS; docs/data/datasets.md says where to get it")
    return path.resolve()


def nannyml_dataset(name):
    """The path of a data file in NannyML's wheel, which `.ci/run` unpacks among the tools."""
    path = Path(os.environ.get("GUARDBAND_TOOLS", ROOT / ".tools"), "nannyml/nannyml/datasets/data", name)
    if not path.exists():
        pytest.skip(f"{name} is not in GUARDBAND_TOOLS; docs/data/datasets.md says how to get it")
    return path.resolve()
