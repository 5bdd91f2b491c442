"""`replay` beside its peers, as whole processes: the median of three runs after a warm one.

The input is a CSV file of a classifier's events over 100 hours, with calibrated scores and four groups.

Each peer computes, for every hour, the positive rate, the accuracy and four groups' false positive rates,
and compares them with limits. guardband does the same and also gives bounds. Each peer is installed in an
environment of its own under .tools/peers, with its telemetry off.
"""

import tempfile
from pathlib import Path

from benchmarks.support import workload
from benchmarks.support.figures import Figure, main
from benchmarks.support.peer_environments import QUIET, SCRIPTS, peer_python
from benchmarks.support.processes import GUARDBAND, median

TARGETS = {"river": 2.4, "NannyML": 5, "Evidently": 10}


def peer(name, events, runs):
    return median(peer_python(name), SCRIPTS / f"with_{name.lower()}.py", events, runs=runs, env=QUIET)


def ours(folder, events, every, runs):
    (rules := folder / f"{every}.yaml").write_text(workload.RULES.format(every=every))
    return median(GUARDBAND, "replay", rules, "--input", f"w={events}", runs=runs)


def against(name, size, mine, theirs, target):
    ratio = theirs.seconds / mine.seconds
    result = f"{ratio:.1f}x {name}: {mine.seconds:.2f} s against {theirs.seconds:.1f} s"
    return Figure(f"Replay of {size:,} events, hourly ticks", result, f"{target}x", ratio >= target)


def measure(quick: bool) -> list[Figure]:
    size, runs = (100_000, 1) if quick else (1_000_000, 3)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        events = workload.write(folder / "w.csv", size)
        hourly, default = ours(folder, events, "1h", runs), ours(folder, events, "15s", runs)
        figures = [against(name, size, hourly, peer(name, events, runs), TARGETS[name]) for name in TARGETS]
        events = workload.write(folder / "w.csv", 10 * size)
        large = ours(folder, events, "1h", runs)
        figures.append(against("river", 10 * size, large, peer("river", events, 1), 4))
        usage, check = (
            median(GUARDBAND, "--help", runs=5),
            median(GUARDBAND, "check", folder / "1h.yaml", runs=5),
        )
    slower = default.seconds / hourly.seconds
    return [
        *figures,
        Figure(
            f"Peak memory at {size:,} and {10 * size:,} events",
            f"{hourly.mib:.0f} MiB and {large.mib:.0f} MiB",
            "flat (within 1.25x)",
            large.mib < 1.25 * hourly.mib,
        ),
        Figure(
            "The same replay at 15 s ticks", f"{slower:.2f}x the time of hourly ticks", "1.5x", slower <= 1.5
        ),
        Figure("`guardband --help`", f"{usage.seconds:.2f} s", "0.3 s", usage.seconds < 0.3),
        Figure("`guardband check`", f"{check.seconds:.2f} s", "1 s", check.seconds < 1),
    ]


if __name__ == "__main__":
    main(measure)
