"""An environment of its own for each peer, since their pins differ from ours and from each other's."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
SCRIPTS = ROOT / "benchmarks" / "peers"
REQUIREMENTS = {
    "river": "river==0.28.0",
    "NannyML": "nannyml==0.13.1 statsmodels==0.15.0 pandas==3.1.2",
    "Evidently": "evidently==0.7.23 pandas==2.3.3",
    "sliceline": "sliceline[optimized]==0.3.0 pandas pyarrow",
}
QUIET = dict.fromkeys(
    (
        "DO_NOT_TRACK",
        "EVIDENTLY_DISABLE_TELEMETRY",
        "NML_DISABLE_USAGE_LOGGING",
        "NML_DISABLE_USER_ANALYTICS",
    ),
    "1",
)


def peer_python(name):
    """The interpreter of a peer's environment, which is made at its first use."""
    home = ROOT / ".tools" / "peers" / name.lower()
    if not (home / ".installed").exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        subprocess.run([home / "bin" / "pip", "install", "--quiet", *REQUIREMENTS[name].split()], check=True)
        (home / ".installed").touch()
    return home / "bin" / "python"
