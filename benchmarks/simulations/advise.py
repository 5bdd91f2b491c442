"""`advise` on a million rows with continuous scores, against reading them; and the drift warning.

The rows have two groups, and are held to a gap in false positive rates and to a recall. Reading is timed in
this process, and as a command in a fresh interpreter that only reads the file. `advise` is timed both ways
too, reading included. Each time is the least CPU time of three runs.

The drift warning is simulated through the engine: a limit of 2%, 20 events a minute, a week at 1.5% and then
a day at 3%; and whole months at 1.5%.
"""

import contextlib
import io
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.support.figures import Figure, main
from connectors.decode.whole_file import read_file
from monitor.cli.commands.advise import advise
from monitor.config import load
from rules.core.quantities import DAY
from rules.model.statuses_and_incidents import HealthAlert
from tests.support.engine import START, play, ready, traffic

RULES = """
sources:
  s: {type: http, fields: {score: number, flag: bool, bad: bool, group: text}}
constraints:
  - {name: gap, source: s, gap: {of: flag, across: group}, where: not bad, at_most: 0.02}
  - {name: recall, source: s, mean: flag, where: bad, at_least: 0.8}
"""
COST = "flag != bad"


def _seconds(work: Callable[[], object]) -> float:
    spent = []
    for _ in range(3):
        before = sum(os.times()[:4])
        with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO())):
            work()
        spent.append(sum(os.times()[:4]) - before)
    return max(min(spent), 0.01)


def _speed(count: int) -> list[Figure]:
    rng = np.random.default_rng(0)
    second = rng.random(count) < 0.4
    bad = rng.random(count) < np.where(second, 0.55, 0.25)
    score = rng.normal(size=count) + 1.5 * bad
    with tempfile.TemporaryDirectory() as folder:
        rules, rows = Path(folder, "guardband.yaml"), Path(folder, "rows.csv")
        rules.write_text(RULES)
        columns = {"score": score, "flag": score > 1, "bad": bad, "group": np.where(second, "b", "a")}
        pd.DataFrame(columns).to_csv(rows, index=False)
        source = load(rules, secrets=False).sources["s"]
        asked = {"score": "score", "decision": "flag", "minimize": COST, "per": "group"}
        command = [str(Path(sys.executable).with_name("guardband")), "advise", str(rules), f"--input={rows}"]
        command += [f"--{option}={value}" for option, value in asked.items()]
        reading = (
            f"import sys, pathlib; from {read_file.__module__} import read_file; "
            f"from {load.__module__} import load; "
            "rules, rows = map(pathlib.Path, sys.argv[1:]); "
            "list(read_file(rows, load(rules, secrets=False).sources['s']))"
        )
        ways: dict[str, tuple[Callable[[], object], Callable[[], object]]] = {
            "in one process": (
                lambda: list(read_file(rows, source)),
                lambda: advise(rules, inputs=[str(rows)], labels=None, json=True, **asked),
            ),
            "as commands": (
                lambda: subprocess.run([sys.executable, "-c", reading, rules, rows], check=True),
                lambda: subprocess.run(command, check=True, capture_output=True),
            ),
        }
        times = {way: [_seconds(work) for work in works] for way, works in ways.items()}
    return [
        Figure(
            f"`advise` on {count:,} rows against reading them, {way}",
            f"{advised:.2f} s against {read:.2f} s: {advised / read:.1f} times",
            "under 10 times",
            advised < 10 * read if count >= 1_000_000 else None,
        )
        for way, (read, advised) in times.items()
    ]


def _drift(runs: int) -> list[Figure]:
    rng, delays, warned = np.random.default_rng(0), [], 0
    source = {"time": "t", "fields": {"bad": "number", "n": "number"}}
    rule = {"mean": {"count": "bad", "total": "n"}, "at_most": 0.02}
    for _ in range(runs):
        time, bad = traffic(rng, (7 * DAY, 0.015), (DAY, 0.03))
        news = play(source, rule, ready(time, bad=bad, n=np.ones(len(bad)))).news
        opened = [one.at for one in news if one.event == "opened"]
        incident = next(one.at for one in news if not isinstance(one, HealthAlert))
        delays.append((np.array([opened[0], incident]) - START - 7 * DAY) / 60)
        minutes = np.arange(30 * 1440)
        month = ready(START + 60 * minutes, bad=rng.binomial(20, 0.015, len(minutes)), n=minutes * 0 + 20)
        warned += bool(play(source, rule, month).news)
    warning, incident = np.mean(delays, axis=0)
    return [
        Figure(
            f"Drift warning against the incident, from 1.5% to 3%, over {runs} runs",
            f"{warning:.0f} min against {incident:.0f} min: {warning / incident:.2f} of the delay",
            "under half",
            warning < incident / 2,
        ),
        Figure(
            "Months at 1.5% with a drift warning", f"{warned} of {runs}", "under 5%", warned < 0.05 * runs
        ),
    ]


def measure(quick: bool) -> list[Figure]:
    return _speed(100_000 if quick else 1_000_000) + _drift(3 if quick else 150)


if __name__ == "__main__":
    main(measure)
