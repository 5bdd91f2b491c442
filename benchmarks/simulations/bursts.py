"""False alarms and delays on traffic that is not independent, through the real engine with default settings.

The limit is 2%, at 20 events a minute. Conversations have heavy-tailed lengths of up to 300 requests, and the
number is the correlation of two outcomes in one. A daily swing moves the rate by that share of itself. Under
wander, the log of the hourly rate is autoregressive with that standard deviation. Weekends have twice the
weekdays' rate. Each run begins at a random time of day, and its first week is history.

False alarms are the share of runs with an incident in the 30 days after that week: 200 runs at 0.9 of the
limit, and 50 each at 0.5 and 0.75. Other rules see the same runs at 0.9, and `bursts: violate` 20 of them.
Delays are means over 30 runs for jumps from 1.5% to 3, 4, 6, 10 and 20%, and a ratio is their geometric mean.
The oracle is a CUSUM that is told the new rate, with a threshold that 1% of 400 months of that very traffic
pass at the limit. A lasting breach is a jump to 2.5%, in 100 runs.

The flights are those of `nyc_flights_2013_h1.parquet` that arrived. An event is bad if its departure delay is
over 45 minutes from its arrival delay. The allowance's constants were chosen on these sorts of traffic, with
other seeds, and on these flights, so other traffic may fare worse.
"""

import zlib

import numpy as np

from benchmarks.support import rivals
from benchmarks.support.figures import Figure, main
from benchmarks.support.rivals import HEALTHY, LIMIT, PER_MINUTE
from rules.core.quantities import DAY, MINUTE
from tests.support.engine import START
from tests.support.simulations import bursty, flights
from tests.support.simulations.bursty import MINUTES_A_DAY, days_of_incidents, rates, replayed

PROMISED = {
    "Conversations 0.1": bursty.conversations(0.1),
    "Conversations 0.3": bursty.conversations(0.3),
    "Daily swing 0.5": bursty.daily(0.5),
    "Wander 0.25": bursty.wander(0.25),
}
OTHERS = {"Independent": bursty.independent, "Wander 0.5": bursty.wander(0.5), "Weekends": bursty.weekends(2)}
RIVALS = {
    "one-hour threshold": rivals.threshold_rule,
    "one-hour z-test": rivals.z_test_rule,
    "burn-rate alerts": rivals.burn_rate_rule,
}
JUMPS = {0.03: 7, 0.04: 4, 0.06: 2, 0.1: 1, 0.2: 0.5}  # each new rate, and the days for which it is watched
WEEK = 7 * MINUTES_A_DAY


def runs_of(name, generate, count, *phases):
    """Each run's events, bad events and start. The seed follows from the case, so cases do not interact."""
    rng = np.random.default_rng(zlib.crc32(f"{name} {phases}".encode()))
    for _ in range(count):
        yield *generate(rng, rates(*phases), PER_MINUTE), START + rng.integers(MINUTES_A_DAY) * MINUTE


def rival_alarms(n, bad):
    """For each rival rule, the minutes after the first week at which it fires."""
    at_even_traffic = bad - LIMIT * (n - PER_MINUTE)
    return {name: rule(at_even_traffic)[WEEK:] for name, rule in RIVALS.items()}


def delay(n, bad, start, after=7):
    """The minutes from a jump on that day to an incident, or to the end of the run if none opens."""
    later = [day for day in days_of_incidents(replayed(n, bad, start), start) if day > after]
    return (min(later, default=len(n) / MINUTES_A_DAY) - after) * MINUTES_A_DAY


def first(passed):
    return np.append(passed[:-1], True).argmax() + 1


def cusum(n, bad, rate):
    walk = np.cumsum(bad * np.log(rate / LIMIT) + (n - bad) * np.log((1 - rate) / (1 - LIMIT)))
    return walk - np.minimum(np.minimum.accumulate(walk), 0)


def false_alarms(name, generate, runs):
    late, early, notices, others, strict = [], [], [], [], []
    for n, bad, start in runs_of(name, generate, runs, (37, 0.9 * LIMIT)):
        played = replayed(n, bad, start)
        days = np.array(days_of_incidents(played, start))
        late.append((days > 7).any())
        early.append((days <= 7).any())
        notices.append(sum(notice.at > start + 7 * DAY for notice in bursty.burst_notices(played)))
        others.append([fired.any() for fired in rival_alarms(n, bad).values()])
        if len(strict) < 20:
            incidents = replayed(n, bad, start, bursts="violate").incidents()
            strict.append(any((one.closed_at or np.inf) > start + 7 * DAY for one in incidents))
    shares = {0.9: np.mean(late)}
    for share in (0.5, 0.75) if name in PROMISED else ():
        healthy = runs_of(name, generate, runs // 4, (37, share * LIMIT))
        shares[share] = np.mean([delay(*run) < 30 * MINUTES_A_DAY for run in healthy])
    ours = ", ".join(f"{alarms:.1%} at {share}" for share, alarms in sorted(shares.items()))
    theirs = ", ".join(f"{rule} {share:.0%}" for rule, share in zip(RIVALS, np.mean(others, 0), strict=True))
    return Figure(
        f"{name}: months with a false incident",
        f"{ours} of the limit. First week {np.mean(early):.0%}; {np.mean(notices):.2f} burst notices a "
        f"month. `bursts: violate` {np.mean(strict):.0%}, {theirs}",
        *(("2%", max(shares.values()) <= 0.02) if name in PROMISED else ()),
    )


def delays(name, generate, runs):
    """The figure, and guardband's ratio to the oracle."""
    months = runs_of(name, generate, min(400, 20 * runs), (30, LIMIT))
    peaks = [[cusum(n, bad, rate).max() for rate in JUMPS] for n, bad, _ in months]
    minutes = []
    for (rate, days), threshold in zip(JUMPS.items(), np.quantile(peaks, 0.99, axis=0), strict=True):
        each = [
            [
                first(cusum(n, bad, rate)[WEEK:] > threshold),
                delay(n, bad, start),
                *map(first, rival_alarms(n, bad).values()),
            ]
            for n, bad, start in runs_of(name, generate, runs, (7, HEALTHY), (days, rate))
        ]
        minutes.append(np.mean(each, axis=0))
    oracle, ours, *_ = by_rule = np.transpose(minutes)
    _, ratio, *others = np.exp(np.log(by_rule / oracle).mean(axis=1))
    shown = (", ".join(f"{one:,.0f}" for one in line) for line in (ours, oracle))
    theirs = ", ".join(f"{rule} {other:.2f}x" for rule, other in zip(RIVALS, others, strict=True))
    result = "{:.2f}x the oracle's ({} min against {}). ".format(ratio, *shown) + theirs.capitalize()
    return Figure(f"{name}: delay", result), ratio


def breach(name, generate, runs):
    breaches = runs_of(name, generate, runs, (7, HEALTHY), (14, 1.25 * LIMIT))
    days = np.array([delay(*run) for run in breaches]) / MINUTES_A_DAY
    caught = np.mean(days < 14)
    result = f"Violated within two weeks in {caught:.0%} of runs; median {np.median(days):.1f} days"
    return Figure(f"{name}: a lasting breach", result, "90%", caught >= 0.9)


def after_other_pasts(runs):
    """A jump to 6% after two weeks that held an incident or a change of level, against two steady weeks."""
    pasts = {
        "steady": [(14, HEALTHY)],
        "a day at 6% last week": [(9, HEALTHY), (1, 0.06), (4, HEALTHY)],
        "a healthy change from 0.5% to 1.5%": [(9, 0.005), (5, HEALTHY)],
    }
    ratios = []
    for name, generate in ({"Independent": bursty.independent} | PROMISED).items():
        steady, *others = (
            np.mean([delay(*run, after=14) for run in runs_of(name, generate, runs, *past, (1, 0.06))])
            for past in pasts.values()
        )
        ratios.append(np.array(others) / steady)
    for past, column in zip(list(pasts)[1:], np.transpose(ratios), strict=True):
        result = f"{column.min():.2f}x to {column.max():.2f}x the usual delay, over five sorts of traffic"
        yield Figure(f"A jump to 6% after {past}", result, "2x", column.max() <= 2)


def coverage(runs):
    healthy = runs_of("bounds", PROMISED["Conversations 0.3"], runs, (8, HEALTHY))
    statuses = [replayed(*run).status()[0] for run in healthy]
    covered = sum(status.lower <= HEALTHY <= status.upper for status in statuses)
    result = f"Cover the true rate in {covered} of {runs} runs"
    return Figure("Conversations 0.3: bounds after eight days", result, "98%", covered >= 0.98 * runs)


def real_flights(jumps):
    count, strict = (len(flights.replayed(bursts=bursts).incidents()) for bursts in ("tolerate", "violate"))
    days = [flights.days_to_catch_a_jump(day) for day in np.linspace(12.3, 170, jumps)]
    yield Figure(
        "Flights, limit 4%: incidents in half a year",
        f"{count}; {strict} with `bursts: violate`",
        "3",
        count <= 3,
    )
    result = f"Opens after {min(days):.1f} to {max(days):.1f} days, over {jumps} dates"
    yield Figure("Flights: a lasting jump to 10%", result, "4 days", max(days) <= 4)


def measure(quick: bool) -> list[Figure]:
    runs, few = (4, 2) if quick else (200, 30)
    figures = [false_alarms(*case, runs) for case in (PROMISED | OTHERS).items()]
    each, ratios = zip(*(delays(*case, few) for case in PROMISED.items()), strict=True)
    overall = np.exp(np.log(ratios).mean())
    figures += [*each, Figure("Delay on those four", f"{overall:.2f}x the oracle's", "2x", overall <= 2)]
    figures += [breach(*case, runs // 2) for case in PROMISED.items()]
    return [*figures, *after_other_pasts(few), coverage(runs // 2), *real_flights(few)]


if __name__ == "__main__":
    main(measure)
