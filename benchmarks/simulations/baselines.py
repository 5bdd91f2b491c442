"""False alarms and delays of `compared_with`, through the real engine with default settings.

A rate of 1.5% at 20 events a minute may rise by at most half a point. The sorts of traffic are those of the
section on bursts. The reference is a period of 14 days, the previous version serves for 14 days before it is
replaced, and the past is 7 days earlier. False alarms are the runs, of 50, with an incident in the 30 days
after those 14, judged hourly. On independent events the rate then rises by exactly the half point, and on the
others nothing changes. Delays are medians over 10 runs, judged every five minutes, for a jump on day 16. They
stand beside those of a fixed limit of 2%, which has no baseline to be uncertain about.
"""

import numpy as np

from benchmarks.simulations.bursts import OTHERS, PROMISED, runs_of
from benchmarks.support.figures import Figure, main
from rules.core.quantities import HOUR
from tests.support.simulations.baselines import BURSTY_FORMS, days_against_baseline

HEALTHY, MARGIN = 0.015, 0.005
JUMPS = {0.03: 7, 0.06: 2}  # each new rate, and the days for which it is watched
TRAFFIC = {"Independent": OTHERS["Independent"]} | PROMISED | {"Weekends": OTHERS["Weekends"]}


def false_alarms(name, later, runs):
    alarms = dict.fromkeys(BURSTY_FORMS, 0)
    for run in runs_of(name, TRAFFIC[name], runs, (14, HEALTHY), (30, later)):
        for form in BURSTY_FORMS:
            alarms[form] += any(day > 14 for day in days_against_baseline(form, *run, every=HOUR))
    work = f"{name}, {'no change' if later == HEALTHY else 'at the limit'}: months with a false incident"
    budget = 0.01 if name == "Independent" else 0.02
    result = ", ".join(f"{form} {count} of {runs}" for form, count in alarms.items())
    return Figure(work, result, f"{budget:.0%}", max(alarms.values()) <= budget * runs)


def delays(name, rate, runs):
    hours = {form: [] for form in (*BURSTY_FORMS, None)}
    for run in runs_of(name, TRAFFIC[name], runs, (16, HEALTHY), (JUMPS[rate], rate)):
        for form, found in hours.items():
            found.append(
                24 * (min([d for d in days_against_baseline(form, *run) if d > 16], default=np.inf) - 16)
            )
    result = ", ".join(f"{form or 'a fixed limit'} {np.median(found):.1f}" for form, found in hours.items())
    return Figure(f"{name}: hours to catch a jump to {rate:.0%}", result)


def measure(quick: bool) -> list[Figure]:
    runs, few = (2, 2) if quick else (50, 10)
    figures = [false_alarms("Independent", HEALTHY + MARGIN, runs)]
    figures += [false_alarms(name, HEALTHY, runs) for name in list(TRAFFIC)[1:]]
    return figures + [
        delays(name, rate, few)
        for name in ("Independent", "Conversations 0.1", "Daily swing 0.5")
        for rate in JUMPS
    ]


if __name__ == "__main__":
    main(measure)
