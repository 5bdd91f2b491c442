"""The `scrape` source, which reads counters, gauges and histograms from a server's `/metrics` page."""

import ipaddress
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

import numpy as np

from connectors.http_pull.base_classes import EndpointReader
from connectors.prometheus.metrics_page import MetricsPage
from connectors.prometheus.sample_frames import SampleFrames
from connectors.prometheus.samples import Samples, Series, check_series
from connectors.prometheus.settings import Metrics
from connectors.source import Batch, Reader
from rules.spec.settings_base import Problem

_ACCEPT = "text/plain;version=0.0.4;q=0.7,application/openmetrics-text;version=1.0.0;q=0.5,*/*;q=0.1"
_ACCEPT_ANY_NAME = f"text/plain;version=1.0.0;escaping=allow-utf-8,{_ACCEPT}"
_EPOCH_FROM = 1e9
"""A `_created` value up to this is taken for an ordinary count, and not for a creation time."""


class Scrape(Metrics):
    type: Literal["scrape"]

    def read_by_each_replica(self) -> bool:
        if self.per_replica is not None:
            return self.per_replica
        try:
            host = urlsplit(self.url.get_secret_value()).hostname or ""
            return host == "localhost" or ipaddress.ip_address(host).is_loopback
        except ValueError:
            return False

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        if self.start not in (None, "beginning", "end"):
            yield Problem(("start",), "a /metrics page has no history; remove `start`, or use `prometheus`")

    def reader(self, folder: Path) -> Reader:
        return ScrapeReader(self, folder)


class ScrapeReader(EndpointReader[Scrape]):
    def read(self, cursor: Any, now: float) -> Iterator[Batch]:
        readings = SampleFrames(self.source, cursor, now, self.source.every)
        resets = readings.resets
        batch = readings.take(self._samples(now))
        if readings.resets > resets:  # the server restarted, so the series that it lacks will start from 0
            readings.forget(now)
        yield replace(batch, cursor=readings.cursor())

    def probe(self) -> str:
        found = [series.field for series in self._samples(0.0).series]
        return self.source.matches({name: found.count(name) for name in self.source.selectors})

    def _samples(self, now: float) -> Samples:
        selectors = self.source.selectors
        # A server writes other characters in a name as underscores, unless it is asked not to.
        accept = _ACCEPT if all(selector.classic for selector in selectors.values()) else _ACCEPT_ANY_NAME
        page = MetricsPage(*self.client.fetch("GET", headers={"Accept": accept}), self.client.quoted)
        wanted = defaultdict(list)
        for field, selector in selectors.items():
            for name in page.spellings(selector.name):
                wanted[name].append((field, selector))
        created_name_of = {
            name: re.sub("_(total|bucket|count|sum)$", "", name) + "_created" for name in wanted
        }
        created_names = set(created_name_of.values())
        found, values, created = [], [], {}
        for name, labels, value in page.samples({*wanted, *created_names}):
            if name in created_names and value > _EPOCH_FROM:
                created[name, _without_le(labels)] = value
            for field, selector in wanted.get(name, ()):
                if selector.matches(labels):
                    found.append((field, labels, created_name_of[name]))
                    values.append(value)
                    check_series(len(found))
        series = [
            Series(field, labels, created.get((created_name, _without_le(labels)), 0) if created else 0)
            for field, labels, created_name in found
        ]
        return Samples(
            series, np.arange(len(series)), np.full(len(series), now, float), np.array(values, float)
        )


def _without_le(labels: dict[str, str]) -> frozenset[tuple[str, str]]:
    return frozenset(item for item in labels.items() if item[0] != "le")
