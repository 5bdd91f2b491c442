"""Builds the families of Prometheus metrics. Each name gets the prefix `guardband_`."""

from collections.abc import Iterable

from prometheus_client import Metric

LabelledValues = Iterable[tuple[dict[str, str], float | None]]
"""Pairs of labels and a value. A sample whose value is None is left out of the metric."""


def gauge(name: str, about: str, samples: LabelledValues) -> Metric:
    return _with_samples(Metric(f"guardband_{name}", about, "gauge"), "", samples)


def counter(name: str, about: str, samples: LabelledValues) -> Metric:
    return _with_samples(Metric(f"guardband_{name}", about, "counter"), "_total", samples)


def _with_samples(family: Metric, suffix: str, samples: LabelledValues) -> Metric:
    for labels, value in samples:
        if value is not None:
            family.add_sample(family.name + suffix, labels, float(value))
    return family
