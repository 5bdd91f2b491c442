"""Seeded traffic whose outcomes are not independent, as counts of events and of bad events in each minute."""

import numpy as np
from scipy.signal import lfilter

from rules.core.quantities import DAY, MINUTE
from rules.model.statuses_and_incidents import HealthAlert
from tests.support.engine import START, play, ready

MINUTES_A_DAY = round(DAY / MINUTE)
SOURCE = {"time": "ts", "fields": {"k": "number", "n": "number", "model": "text", "group": "text"}}
RATE = {"mean": {"count": "k", "total": "n"}, "at_most": "2%"}

_LONGEST = 300  # requests in a conversation
_AT_LEAST = np.arange(1, _LONGEST + 1) ** -1.5  # the chance of at least so many requests
_EXACTLY = -np.diff(_AT_LEAST, append=0)


def independent(rng, rates, per_minute):
    """Every sort of traffic takes each minute's long-run rate."""
    n = np.full(len(rates), per_minute) if per_minute >= 1 else rng.poisson(per_minute, len(rates))
    return n, rng.binomial(n, np.minimum(rates, 1))


def conversations(correlation):
    """Requests come about 30 s apart, in conversations of heavy-tailed length that each have a risk."""

    def generate(rng, rates, per_minute):
        counts = rng.poisson(len(rates) * per_minute / _AT_LEAST.sum() * _EXACTLY)
        n = np.bincount(rng.integers(len(rates), size=counts[0]), minlength=len(rates))
        bad = rng.binomial(n, rates)
        lengths = np.arange(2, _LONGEST + 1).repeat(counts[1:])
        began = rng.uniform(0, len(rates), len(lengths))
        mean, strength = rates[began.astype(int)], 1 / correlation - 1
        risk = rng.beta(mean * strength, (1 - mean) * strength).repeat(lengths)
        elapsed = np.cumsum(rng.exponential(0.5, len(risk)))
        minute = (began - elapsed[np.cumsum(lengths) - lengths]).repeat(lengths) + elapsed
        minute, failed = minute.astype(int), rng.random(len(risk)) < risk
        for total, minutes in ((n, minute), (bad, minute[failed])):
            total += np.bincount(minutes, minlength=len(rates))[: len(rates)]
        return n, bad

    return generate


def daily(swing):
    """The rate follows the time of day, by this share of itself in each direction."""

    def generate(rng, rates, per_minute):
        phase = 2 * np.pi * (np.arange(len(rates)) / MINUTES_A_DAY + rng.random())
        return independent(rng, rates * (1 + swing * np.sin(phase)), per_minute)

    return generate


def wander(deviation, memory=0.8):
    """The log of each hour's rate is autoregressive, with this standard deviation."""

    def generate(rng, rates, per_minute):
        shocks = rng.normal(size=len(rates) // 60 + 1)
        shocks[1:] *= np.sqrt(1 - memory**2)
        factor = np.exp(deviation * lfilter([1], [1, -memory], shocks) - deviation**2 / 2)
        return independent(rng, rates * factor.repeat(60)[: len(rates)], per_minute)

    return generate


def weekends(ratio):
    """Two days in seven have this many times the rate of the others, in some time zone."""

    def generate(rng, rates, per_minute):
        weekend = (np.arange(len(rates)) / MINUTES_A_DAY + rng.uniform(0, 7)) % 7 < 2
        return independent(rng, rates * np.where(weekend, ratio, 1) * 7 / (5 + 2 * ratio), per_minute)

    return generate


def rates(*phases):
    """Each minute's rate, for phases of (days, rate)."""
    return np.concatenate([np.full(round(days * MINUTES_A_DAY), rate) for days, rate in phases])


def rows(n, bad, start=START, **columns):
    """One counted row for each minute that has events."""
    some = np.flatnonzero(n)
    labels = {name: [value] * len(some) for name, value in columns.items()}
    return ready(start + (some + 0.99) * MINUTE, n=n[some], k=bad[some], **labels)


def replayed(n, bad, start=START, **keys):
    return play(SOURCE, RATE | keys, rows(n, bad, start), every=MINUTE)


def days_of_incidents(played, start=START):
    return [(incident.opened_at - start) / DAY for incident in played.incidents()]


def burst_notices(played):
    alerts = (one for one in played.news if isinstance(one, HealthAlert))
    return [one for one in alerts if one.cause == "burst" and one.event == "opened"]
