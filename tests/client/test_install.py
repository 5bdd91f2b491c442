"""The client alone, installed into an empty environment."""

import re
import sys

import pytest

from tests.e2e.manual import blocks
from tests.support.client import RULES
from tests.support.daemon import daemon
from tests.support.programs import ROOT, run

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_readmes_lines_work_with_only_httpx_beside_them(origin, tmp_path):
    package = f"git+{ROOT.as_uri()}#subdirectory=client"
    if origin == "wheel":  # by way of the source distribution
        run(sys.executable, "-m", "build", "--no-isolation", "--outdir", ".", ROOT / "client", cwd=tmp_path)
        (package,) = tmp_path.glob("guardband_client-*.whl")
    run(sys.executable, "-m", "venv", "--without-pip", "env", cwd=tmp_path)
    python = tmp_path / "env/bin/python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", package, cwd=tmp_path)

    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    (metadata,) = packages.glob("guardband*/METADATA")
    assert re.findall(r"Requires-Dist: (\w+)", metadata.read_text()) == ["httpx"]
    assert (packages / "guardband/py.typed").exists() and not (packages / "monitor").exists()

    with daemon(tmp_path / "daemon", RULES, in_process=True) as d:
        lines = blocks("README.md", "python")[0].replace("9788", str(d.port))
        run(python, "-c", f"import guardband\n{lines}", cwd=tmp_path)
        assert d.judged()["sources"]["chat"]["accepted"] == 1
