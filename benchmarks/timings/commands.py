"""The commands that no other section times, as whole processes, at a usual size and at ten times that.

The size is a daemon's number of slices. Each has 30 events, and one in ten is violated and waits for its kill
to be approved. A tenth as many audits go to a sheet and back. The file for `check` has a fiftieth as many
constraints, and `plan` simulates a tenth of those. The target `10x` means that ten times the size may
take at most ten times as long.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

from benchmarks.support.figures import Figure, growth, main
from benchmarks.support.processes import GUARDBAND, once
from tests.support.daemon import daemon
from tests.support.programs import eventually

EVENTS = {"type": "http", "id": "id", "fields": {"tenant": "text", "bad": "bool"}}
AUDITS = {"fields": {"wrong": "bool"}, "sampling": "audit", "per_day": 10**9}
WHO = ("--name", "operator", "--reason", "timing")


def rules(size):
    harm = {"name": "harm", "source": "s", "mean": "bad", "at_most": 0.1, "by": "tenant", "max_slices": size}
    return {
        "evaluate_every": "2s",
        "sources": {"s": EVENTS, "audited": {"type": "http", "id": "id", "truth": AUDITS}},
        "constraints": [
            harm | {"hard": True, "kill": "serving"},
            {"name": "errors", "source": "audited", "mean": "wrong", "at_most": 0.1},
        ],
        "switches": {"serving": {"mode": "approval", "by": "tenant"}},
    }


def events(size):
    tenants = np.arange(size).repeat(30)
    bad = np.random.default_rng(size).random(len(tenants)) < np.where(tenants % 10 == 0, 0.99, 0.02)
    return pd.DataFrame({"id": np.arange(len(bad)), "tenant": [f"t{n}" for n in tenants], "bad": bad})


def times(folder, size):
    seconds, sheet, rows = {}, folder / "sheet.csv", folder / "events.csv"

    def timed(name, *words, exits=0):
        seconds[name] = once(GUARDBAND, *name.split(), *words, exits=exits).seconds

    with daemon(folder, rules(size)) as d:
        (frame := events(size)).to_csv(rows, index=False)
        for first in range(0, len(frame), 30_000):
            d.post("s", frame[first : first + 30_000].to_dict("records"))
        d.post("audited", [{"id": n} for n in range(size)])
        key = eventually(lambda: d.judged()["incidents"], 120)[0]["key"]
        for name in ("status", "incidents --csv", "switch list", "switch log", "silences", "resend"):
            timed(name, d.file, *WHO * (name == "resend"))
        timed("gate --url", d.url, exits=1)
        timed("report", d.file, "--out", folder / "report.html")
        timed("switch approve", d.file, "serving", "--slice", "tenant=t10", *WHO)
        timed("silence", d.file, "harm", "--for", "1h", *WHO)
        timed("resolve", d.file, key, *WHO)
        timed("audit export", d.file, "--count", size // 10, "--out", sheet)
        sheet.write_text(sheet.read_text(encoding="utf-8").replace(",\n", ",no\n"), encoding="utf-8")
        timed("audit import", d.file, "--input", sheet)
        timed("backup", d.file, "--to", folder / "copy.db")
    timed("gate --input", f"s={rows}", d.file, exits=1)
    timed("replay --report", folder / "replay.html", d.file, "--input", f"s={rows}")
    many = [
        {"name": f"c{n}", "source": "s", "mean": "bad", "at_most": 0.01 + n / 1e4} for n in range(size // 50)
    ]
    (file := folder / "many.yaml").write_text(
        yaml.safe_dump({"store": "sqlite:///moved.db", "sources": {"s": EVENTS}, "constraints": many})
    )
    timed("move", file, "--from", folder / "copy.db")
    timed("check", file)
    file.write_text(yaml.safe_dump({"sources": {"s": EVENTS}, "constraints": many[::10]}))
    timed("plan", file, "--traffic", "20/m")
    return seconds


def measure(quick: bool) -> list[Figure]:
    size = 50 if quick else 1_000
    with tempfile.TemporaryDirectory() as folder:
        usual, large = (times(Path(folder, str(n)), n) for n in (size, 10 * size))
    return [growth(f"`{name}`, at {size:,} and {10 * size:,}", usual[name], large[name]) for name in usual]


if __name__ == "__main__":
    main(measure)
