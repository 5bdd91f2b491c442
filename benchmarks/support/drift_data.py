"""Twenty fields that never change, for guardband and its peers alike. It imports nothing of guardband's."""

import numpy as np

REFERENCE, CHUNK, CHUNKS = 20_000, 1000, 100
"""A run has a reference, and then this many hours of one chunk each."""

_TOPICS = np.array([f"topic {index}" for index in range(8)], object)
TOPIC_SHARES = np.array([0.3, 0.2, 0.15, 0.1, 0.1, 0.05, 0.05, 0.05])


def columns(rng, n):
    return {
        **{f"normal_{index}": rng.normal(size=n) for index in range(6)},
        **{f"skewed_{index}": rng.lognormal(size=n) for index in range(4)},
        **{f"uniform_{index}": rng.random(n) for index in range(2)},
        **{f"count_{index}": rng.poisson(20, n).astype(float) for index in range(2)},
        **{f"text_{index}": _TOPICS[rng.choice(8, n, p=TOPIC_SHARES)] for index in range(4)},
        **{f"bool_{index}": rng.random(n) < 0.3 for index in range(2)},
    }


def run(seed):
    """The reference and the later events of one run."""
    rng = np.random.default_rng(seed)
    return columns(rng, REFERENCE), columns(rng, CHUNK * CHUNKS)


def is_number(name):
    return not name.startswith(("text", "bool"))
