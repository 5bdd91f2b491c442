"""How soon a regression is caught, through the real engine, beside other alert rules on the same events.

The limit is 2% and the budget 1% per 30 days, at 20 events a minute. After a week at 1.5%, which begins at a
random time, the rate jumps to one of six values; 200 runs each. Delays are means, and ratios their geometric
mean over the six. The oracle is a CUSUM that is told the new rate and looks after every event. It and the
single window (the best of eight lengths, checked each minute) have thresholds tuned on 10,000 simulated
months at the limit. False alarms are the share of 200 further months at the limit that raise any alert.

guardband's ratio is accurate to about 0.01. The start times of its spans and the weights of its betting
fractions were chosen for this setting, so expect a higher ratio where the odds rise by less than a tenth.
"""

from pathlib import Path

import numpy as np

from benchmarks.support import rivals
from benchmarks.support.figures import Figure, main
from benchmarks.support.rivals import HEALTHY, LIMIT, MONTH, PER_MINUTE
from tests.support.engine import START, play, ready

# Each new rate, and the minutes for which guardband is given it.
RATES = {0.025: 6000, 0.03: 2000, 0.04: 600, 0.06: 240, 0.1: 90, 0.2: 45}
WINDOWS = (15, 30, 60, 120, 240, 480, 720, 1440)
WEEK = 7 * 1440
CHART = Path(__file__).parents[2] / "docs" / "images" / "detection.svg"


def guardband(rng, positions, minutes):
    """The minutes after the start at which incidents open."""
    start, bad = START + rng.uniform(0, 30 * 86400), np.zeros(minutes * PER_MINUTE)
    bad[positions[positions < len(bad)]] = 1
    events = ready(start + (np.arange(len(bad)) + 1) * 60 / PER_MINUTE, bad=bad)
    played = play({"time": "ts", "fields": {"bad": "bool"}}, {"mean": "bad", "at_most": LIMIT}, events)
    return [(incident.opened_at - start) / 60 for incident in played.incidents()]


def minute_rules(thresholds):
    windows = {w: lambda counts, w=w: rivals.in_window(counts, w) > thresholds[w] for w in WINDOWS}
    return windows | {
        "One-hour threshold": rivals.threshold_rule,
        "One-hour z-test": rivals.z_test_rule,
        "Burn-rate alerts": rivals.burn_rate_rule,
    }


def delays(rng, rate, oracle, rules):
    """One run. A rule that has not fired 30 days after the jump is counted as firing then."""
    jump = WEEK * PER_MINUTE
    after = jump + rivals.bad_events(rng, rate, MONTH * PER_MINUTE)
    positions = np.append(rivals.bad_events(rng, HEALTHY, jump), after)
    alarms = positions[(rivals.cusum(positions, rate) > oracle) & (positions >= jump)]
    opened = guardband(rng, positions, WEEK + RATES[rate])
    found = {
        "Oracle": (alarms[0] + 1 - jump) / PER_MINUTE,
        "guardband": min(t for t in opened if t > WEEK) - WEEK,
    }
    counts = rivals.by_minute(positions, WEEK + MONTH)
    return found | {name: np.append(rule(counts)[WEEK:-1], True).argmax() + 1 for name, rule in rules.items()}


def false_alarms(rng, oracles, rules):
    positions = rivals.bad_events(rng, LIMIT, MONTH * PER_MINUTE)
    counts = rivals.by_minute(positions, MONTH)
    return {
        "Oracle": np.mean([rivals.cusum(positions, rate).max() > level for rate, level in oracles.items()]),
        "guardband": bool(guardband(rng, positions, MONTH)),
    } | {name: rule(counts).any() for name, rule in rules.items()}


def averaged(runs):
    return {name: np.mean([run[name] for run in runs]) for name in runs[0]}


def draw(minutes, alarms):
    import matplotlib.pyplot as plt

    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "guardband", "font.family": "sans-serif"}
    figure, axes = plt.subplots(figsize=(8, 4.8), layout="constrained")
    for name, line in minutes.items():
        style = (
            {"lw": 3, "color": "#1f5fd1"}
            if name == "guardband"
            else {"color": "black"}
            if name == "Oracle"
            else {}
        )
        label = f"{name}: false alarms in {alarms[name]:.1%} of months"
        axes.loglog(
            np.array(list(RATES)) * 100, line, "o:" if alarms[name] > 0.05 else "o-", label=label, **style
        )
    axes.set_xticks([rate * 100 for rate in RATES], [f"{rate:.1%}".replace(".0", "") for rate in RATES])
    axes.set_yticks(
        [1, 10, 60, 360, 1440, 10080], ["1 min", "10 min", "1 hour", "6 hours", "1 day", "1 week"]
    )
    axes.minorticks_off()
    axes.set(xlabel="The rate after the jump (limit 2%)", ylabel="Mean delay")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.legend(frameon=False, fontsize=9)
    CHART.parent.mkdir(exist_ok=True)
    figure.savefig(CHART, metadata={"Date": None, "Creator": None})


def measure(quick: bool) -> list[Figure]:
    rng, runs = np.random.default_rng(0), 5 if quick else 200
    oracles, thresholds = rivals.tune(rng, 200 if quick else 10_000, list(RATES), WINDOWS)
    rules = minute_rules(thresholds)
    by_rate = [averaged([delays(rng, rate, oracles[rate], rules) for _ in range(runs)]) for rate in RATES]
    minutes = {name: np.array([one[name] for one in by_rate]) for name in by_rate[0]}
    ratio = {name: np.exp(np.log(line / minutes["Oracle"]).mean()) for name, line in minutes.items()}
    alarms = averaged([false_alarms(rng, oracles, rules) for _ in range(runs)])
    best = min(WINDOWS, key=ratio.get)
    names = {name: name for name in minutes if name not in WINDOWS} | {
        best: f"Best single window ({best} min)"
    }
    if not quick:
        draw(*({label: table[name] for name, label in names.items()} for table in (minutes, alarms)))
    figures = [
        Figure(
            label,
            f"{ratio[name]:.3f}x the oracle's delay ({', '.join(f'{m:,.1f}' for m in minutes[name])} min at "
            f"2.5, 3, 4, 6, 10, 20%); false alarms in {alarms[name]:.1%} of months",
            *(
                ("1.25x, and 1% of months", ratio[name] <= 1.25 and alarms[name] <= 0.01)
                if name == "guardband"
                else ()
            ),
        )
        for name, label in names.items()
    ]
    sooner = ratio[best] / ratio["guardband"]
    return [
        *figures,
        Figure("guardband against the best single window", f"{sooner:.2f}x sooner", "2x", sooner >= 2),
    ]


if __name__ == "__main__":
    main(measure)
