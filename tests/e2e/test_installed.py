"""Installed outside the checkout, as users get it."""

import site
import sys

import pytest

from tests.support.programs import ROOT, run


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_demo_and_replay_work_from_an_installed_package(tmp_path, origin):
    if origin == "wheel":
        run(
            sys.executable,
            "-m",
            "build",
            "--wheel",
            "--no-isolation",
            "--outdir",
            tmp_path,
            ROOT,
            cwd=tmp_path,
        )
        (package,) = tmp_path.glob("*.whl")
    else:
        package = f"git+{ROOT.as_uri()}"
    # The libraries are borrowed from this environment. A .pth file does not bring its editable checkout.
    run(sys.executable, "-m", "venv", "--without-pip", "env", cwd=tmp_path)
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    (packages / "libraries.pth").write_text(site.getsitepackages()[0])
    python, command = tmp_path / "env/bin/python", tmp_path / "env/bin/guardband"
    run(
        python,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--ignore-installed",
        package,
        cwd=tmp_path,
    )
    for name in ("monitor", "guardband"):
        found = run(python, "-c", f"import {name}; print({name}.__file__)", cwd=tmp_path)
        assert found.startswith(str(packages))

    story = run(command, "demo", cwd=tmp_path)
    steps = ["Healthy", "Regression", "Proof", "PagerDuty (critical): harm is violated for model=v2"]
    steps += ["May v2 serve? no", "constraint: harm", "Recovery", "PagerDuty: resolve"]
    places = [story.index(step) for step in steps]
    assert places == sorted(places)

    (tmp_path / "e.csv").write_text(
        "id,race,decile_score,two_year_recid\n" + "".join(f"{i},a,9,0\n" for i in range(50))
    )
    assert "violated" in run(
        command, "replay", ROOT / "examples/compas/guardband.yaml", "--input", "e.csv", cwd=tmp_path
    )
