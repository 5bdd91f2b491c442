"""How `multiplier`, with its defaults, tells noisy runs that converge from those that cannot.

Each run is 4,000 steps of dual ascent from 0, with a step of 0.002, through the real engine. The excess is
`2 - lam` where the constraint is feasible and 0.5 where it is not, plus AR(1) noise. The constants were
chosen on such runs, with other seeds. At a correlation of 0.99 or more, a run is too short to tell an excess
of 0.5 from noise of deviation 1, and an incident is partly luck.
"""

from benchmarks.support.figures import Figure, main
from tests.support.simulations.dual_ascent import feasible, infeasible, outcomes

SEED = 1000
NOISES = [(0, 1), (0.9, 1), (0.95, 1), (0.99, 1), (0.998, 1), (0.9, 0.3), (0.99, 0.3), (0.9, 2), (0.99, 2)]


def measure(quick: bool) -> list[Figure]:
    runs, figures = 20 if quick else 200, []
    for seed, (memory, noise) in enumerate(NOISES, SEED):
        name = f"correlation {memory}, deviation {noise}"
        good, bad = (outcomes(excess, memory, seed, noise, runs) for excess in (feasible, infeasible))
        quiet = ("At most 20%", good.paged <= 0.2 * runs) if (memory, noise) == (0.99, 1) else ()
        caught = bad.paged >= 0.85 * runs and not bad.holds
        loud = ("At least 85%, and none holds", caught) if (memory, noise) == (0.9, 1) else ()
        figures += [
            Figure(f"Feasible, {name}", f"{good.paged} of {runs} page", *quiet),
            Figure(f"Infeasible, {name}", f"{bad.paged} of {runs} page; {bad.holds} end as `holds`", *loud),
        ]
    return figures


if __name__ == "__main__":
    main(measure)
