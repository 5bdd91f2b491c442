"""The labels that it takes to prove a doubled rate of harm: uniform audits over guided ones.

Both run through the real engine under `sampling: audit`, with and without `guided_by`, at 2,000 audits a day
among 40,000 events. Harm is at its limit for two days, in which the guide learns, and then doubles. Labels
are counted from then until the incident opens, to the next two hours. Simulated proxies are normal scores,
with harm at 1%. The Wikipedia runs draw rows at random from the `no_context` half of
`wiki_toxicity_perspective.csv` (Pavlopoulos et al., 2020), first as they are and then with toxic ones twice
as likely.

The cost of weights is the CPU time to replay a week of labelled events under `sampling: weighted`, over that
under `random`.
"""

import time

import numpy as np
import pyarrow.csv

from benchmarks.support.figures import Figure, main
from connectors.source import Batch
from rules.core.quantities import DAY
from tests.support.datasets import dataset
from tests.support.engine import START, play
from tests.support.simulations.audits import binormal, labels_to_prove, rows


def wikipedia():
    """A way to draw its rows, and its rate of toxic comments."""
    table = pyarrow.csv.read_csv(dataset("wiki_toxicity_perspective.csv")).to_pandas()
    table = table[table.condition == "no_context"]
    score, toxic = table.perspective_score.to_numpy(), table.human_toxic.to_numpy() == 1

    def draw(rng, size, times):
        bad = rng.random(size) < times * toxic.mean()
        return np.where(bad, rng.choice(score[toxic], size), rng.choice(score[~toxic], size)), bad

    return draw, float(toxic.mean())


def cost_of_weights(labels, series):
    rng = np.random.default_rng(0)
    times = START + np.linspace(0, 7 * DAY, labels)
    frame = rows(rng, times, rng.uniform(0.05, 1, labels), rng.random(labels) < 0.01).frame
    frame = frame.append_column("slice", [rng.integers(0, series, labels).astype(str)])

    def seconds(**truth):
        source = {"id": "id", "time": "t", "fields": {"score": "number", "slice": "text"}}
        source["truth"] = {"fields": {"bad": "bool"}} | truth
        began = time.process_time()
        play(source, {"mean": "bad", "at_most": 0.02, "by": "slice"}, Batch(frame)).status()
        return time.process_time() - began

    ratio = seconds(sampling="weighted", probability="score", min_probability=0.05) / seconds(
        sampling="random"
    )
    return Figure(
        f"{labels:,} weighted labels in {series:,} series", f"{ratio:.1f}× the time of unweighted ones"
    )


def measure(quick: bool) -> list[Figure]:
    def mean(draw, guided, limit=0.01):
        rngs = map(np.random.default_rng, range(2 if quick else 16))
        labels = [labels_to_prove(rng, draw, guided, limit) for rng in rngs]
        return np.mean(labels), np.std(labels, ddof=1) / np.sqrt(len(labels))

    def figure(name, uniform, guided, target=False):
        gain = uniform[0] / guided[0]
        result = "{:.1f}× fewer: {:,.0f} ± {:,.0f} labels against {:,.0f} ± {:,.0f}".format(
            gain, *guided, *uniform
        )
        return Figure(f"Guided audits, {name}", result, *(("2× fewer", gain >= 2) if target else ()))

    uniform = mean(binormal(0.95), guided=False)
    figures = [
        figure(f"proxy AUC {auc}", uniform, mean(binormal(auc), True), auc == 0.95)
        for auc in (0.85, 0.95, 0.99)
    ]
    figures.append(figure("AUC 0.95, new harm invisible", uniform, mean(binormal(0.95, hidden=True), True)))
    figures.append(figure("a proxy that sees nothing", uniform, mean(binormal(0.5), True)))
    draw, rate = wikipedia()
    figures.append(figure("Wikipedia comments", mean(draw, False, rate), mean(draw, True, rate)))
    return [*figures, cost_of_weights(100_000 if quick else 1_000_000, 1000)]


if __name__ == "__main__":
    main(measure)
