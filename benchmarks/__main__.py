"""Run every benchmark, or those named, and rewrite their sections of docs/figures.md."""

import argparse
import ast
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.figures import Figure, table

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "figures.md"
SECTIONS = {
    "detection": "Detection delay",
    "bursts": "Bursty traffic",
    "baselines": "Against a baseline",
    "drift": "Drift",
    "causes": "Causes",
    "rebuilds": "Rebuilds and offending events",
    "audits": "Guided audits",
    "multipliers": "Multipliers under noise",
    "replay": "Replay",
    "ingest": "Durable ingest",
    "client": "The Python client",
    "kinds": "Kinds and ticks",
    "writes": "Writes of a tick",
    "release": "Against the last release",
    "commands": "Commands",
    "labels": "Labels",
    "truths": "Several feeds of truth",
    "waiting": "Events that wait for labels",
    "many_waiting": "A hundred million waiting events",
    "large_posts": "Large posts",
    "connectors": "Connectors",
    "readers": "Files of other shapes",
    "acting": "Switches and receivers",
    "pages": "Pages",
    "advise": "Advice",
    "ticks": "Many series in the daemon",
    "fleet": "The fleet",
    "durability": "Crashes and idling",
}
INTRODUCTION = """# Figures

`make benchmarks` measures all of this and rewrites the page; `python -m benchmarks NAME` does one section.
Both sides of a ratio come from the same run, and only ratios carry over to another machine.
"""


def section(name: str) -> str:
    """Each runs in a process of its own, so that none inherits another's memory."""
    with tempfile.NamedTemporaryFile() as saved:
        subprocess.run(
            [sys.executable, "-m", f"benchmarks.{name}", "--save", saved.name], cwd=ROOT, check=True
        )
        figures = [Figure(**row) for row in json.load(saved)]
    method = ast.get_docstring(ast.parse((ROOT / "benchmarks" / f"{name}.py").read_text()))
    machine = f"{os.cpu_count()} cores ({platform.machine()}), Python {platform.python_version()}"
    return f"{table(figures)}\n\n{method}\n\nMeasured by `python -m benchmarks {name}` on {machine}.\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=", ".join(SECTIONS))
    for name in parser.parse_args().names or SECTIONS:
        title, text = SECTIONS[name], section(name)
        parts = re.split(r"\n## (.*)\n\n", PAGE.read_text() if PAGE.exists() else "")
        texts = dict(zip(parts[1::2], parts[2::2], strict=True)) | {title: text}
        PAGE.write_text(
            INTRODUCTION + "".join(f"\n## {t}\n\n{texts[t]}" for t in SECTIONS.values() if t in texts)
        )


main()
