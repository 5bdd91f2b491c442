"""Run every benchmark, or those named, and rewrite their sections of the two pages of figures."""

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

from benchmarks.support.figures import Figure, table

ROOT = Path(__file__).parents[1]
PAGES = {
    ROOT / "docs" / "reference" / "figures.md": {
        "detection": "Detection delay",
        "bursts": "Bursty traffic",
        "baselines": "Against a baseline",
        "drift": "Drift",
        "causes": "Causes",
        "audits": "Guided audits",
        "acting": "Switches and receivers",
        "durability": "Crashes and idling",
        "fleet": "The fleet",
        "ingest": "Durable ingest",
        "waiting": "Events that wait for labels",
        "many_waiting": "A hundred million waiting events",
        "client": "The Python client",
        "replay": "Replay",
    },
    ROOT / "benchmarks" / "README.md": {
        "release": "Against the last release",
        "kinds": "Kinds and ticks",
        "ticks": "Many series in the daemon",
        "writes": "Writes of a tick",
        "large_posts": "Large posts",
        "labels": "Labels",
        "truths": "Several feeds of truth",
        "rebuilds": "Rebuilds and offending events",
        "pages": "Pages",
        "commands": "Commands",
        "connectors": "Connectors",
        "readers": "Files of other shapes",
        "advise": "Advice",
        "multipliers": "Multipliers under noise",
    },
}


def measure(name: str) -> str:
    """A section's text. Each benchmark has a process of its own, so that none inherits another's memory."""
    (path,) = (ROOT / "benchmarks").rglob(f"{name}.py")
    module = ".".join(path.relative_to(ROOT).with_suffix("").parts)
    with tempfile.NamedTemporaryFile() as saved:
        subprocess.run([sys.executable, "-m", module, "--save", saved.name], cwd=ROOT, check=True)
        figures = [Figure(**row) for row in json.load(saved)]
    method = ast.get_docstring(ast.parse(path.read_text()))
    machine = f"{os.cpu_count()} cores ({platform.machine()}), Python {platform.python_version()}"
    return f"{table(figures)}\n\n{method}\n\nMeasured by `python -m benchmarks {name}` on {machine}.\n"


def rewrite(page: Path, title: str, text: str) -> None:
    """Replace one section of a page. What stands above the first section is written by hand, and stays."""
    introduction, *parts = re.split(r"\n## (.*)\n\n", page.read_text())
    texts = dict(zip(parts[::2], parts[1::2], strict=True)) | {title: text}
    sections = (f"\n## {each}\n\n{texts[each]}" for each in PAGES[page].values() if each in texts)
    page.write_text(introduction + "".join(sections))


def main() -> None:
    page_of = {name: page for page, titles in PAGES.items() for name in titles}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=", ".join(page_of))
    for name in parser.parse_args().names or page_of:
        page = page_of[name]
        rewrite(page, PAGES[page][name], measure(name))


if __name__ == "__main__":
    main()
