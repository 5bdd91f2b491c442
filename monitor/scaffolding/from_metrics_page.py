"""Drafts a file from a `/metrics` page: a failure rate and a latency, or else a cap on any metric."""

import math
import re
from collections import Counter
from pathlib import Path
from urllib.parse import urlsplit

from prometheus_client import Metric
from prometheus_client.parser import text_string_to_metric_families

from connectors.prometheus.scrape import Scrape
from connectors.prometheus.selectors import Matcher, Selector
from connectors.source import SourceError
from monitor.scaffolding.yaml_writer import document, identifier, quoted
from rules.core.errors import InputError

MAX_PAGE = 64 * 2**20
_LISTED = 60
_RUNTIME = ("python_", "process_", "go_", "jvm_", "promhttp_")
_KEYS = {"counter": "counters", "histogram": "histograms", "gauge": "gauges", "unknown": "gauges"}
_FAILURE = re.compile(r"error|fail|timeout|^5(\d\d|xx)$", re.IGNORECASE)
"""A label's value that marks failures. Aborts and cancellations come from the client, and do not count."""
_STATUS = re.compile(r"[1-5](\d\d|xx)")
_STATUS_LABELS = ("status", "code", "status_code")
_BUCKET_EDGE = re.compile(r"[-+]?([0-9]+\.?[0-9]*(e[-+]?[0-9]+)?|Inf)")
_LATENCY = re.compile(r"e2e|latency|duration")

UsedMetrics = dict[str, tuple[str, Selector]]
"""Each field that a drafted constraint reads, with its section of the source and its selector."""


def from_url(url: str) -> str:
    client = Scrape.model_validate({"type": "scrape", "url": url}).client(Path())
    try:
        page = client.fetch("GET", headers={"Accept": "text/plain;version=0.0.4"})[0]
    except SourceError as error:
        raise InputError(str(error)) from None
    finally:
        client.close()
    if "@" in urlsplit(url).netloc or urlsplit(url).query:
        return from_page(page, '"${METRICS_URL}"  # kept out of this file, as it may hold a secret')
    return from_page(page, quoted(url))


def from_page(
    page: bytes, url: str = "http://localhost:8000/metrics  # set this to the server's page"
) -> str:
    try:
        families = [f for f in text_string_to_metric_families(page.decode("utf-8-sig")) if f.samples]
    except (ValueError, IndexError) as error:
        raise InputError(f"the page is not in Prometheus format: {str(error)[:200]!r}") from None
    families = [f for f in families if f.type in _KEYS and not f.name.endswith(("_created", "_info"))]
    families = [f for f in families if not f.name.startswith(_RUNTIME)] or families
    if not families:
        raise InputError("the page has no counter, gauge or histogram")
    fields: dict[str, Metric] = {}
    for family in families:
        fields[identifier(family.name.rpartition(":")[2], fields)] = family

    used: UsedMetrics = {}
    constraints = _failure_rate(fields, used) + _latency(fields, used) or _any(fields, used)
    lines = ["type: scrape", f"url: {url}"]
    for key in ("counters", "histograms", "gauges"):
        chosen = [f"  {name}: {quoted(str(selector))}" for name, (at, selector) in used.items() if at == key]
        others = [
            f"#   {name}: {quoted(str(_selector(family)))}"
            for name, family in fields.items()
            if _KEYS[family.type] == key and name not in used
        ][:_LISTED]
        if chosen or others:
            lines += [f"{key}:" if chosen else f"# {key}:", *chosen, *others]
    advice = (
        "\n# The page's other metrics are listed as comments. A label is read once `fields` names it as text."
    )
    return document("server", lines, constraints, advice)


def _selector(family: Metric, *matchers: Matcher) -> Selector:
    return Selector(family.samples[0].name if family.type == "counter" else family.name, matchers)


def _failure_rate(fields: dict[str, Metric], used: UsedMetrics) -> list[list[str]]:
    """Draft a failure rate from the first counter of HTTP statuses, or else the first that marks failures.

    A status covers every request, whereas vLLM's `finished_reason` misses those that never finish.
    """
    found = [
        (name, failed)
        for name, family in fields.items()
        if family.type == "counter"
        for sample in family.samples
        for label, value in sample.labels.items()
        if (failed := _failures(label, value))
    ]
    if not found:
        return []
    name, failed = min(found, key=lambda one: one[1] != Matcher(one[1].label, "=~", "5.."))
    family, bad = fields[name], identifier("failed", fields)
    # Predictions are posted. Probes and scrapes, which seldom fail, would dilute the rate.
    posts = any(sample.labels.get("method") == "POST" for sample in family.samples)
    chosen = [Matcher("method", "=", "POST")] if posts else []
    used[name] = "counters", _selector(family, *chosen)
    used[bad] = "counters", _selector(family, *chosen, failed)
    return [["failure_rate", f"mean: {{count: {bad}, total: {name}}}", "at_most: 1%"]]


def _failures(label: str, value: str) -> Matcher | None:
    """A matcher for the failures, if this label identifies them.

    A status label is used even if it shows no 5xx yet, since that series appears only with the first failure.
    """
    marks_failure = _FAILURE.search(value) and label not in ("handler", "path", "route")
    if _STATUS.fullmatch(value) and (marks_failure or label in _STATUS_LABELS):
        return Matcher(label, "=~", "5..")
    return Matcher(label, "=", value) if marks_failure else None


def _latency(fields: dict[str, Metric], used: UsedMetrics) -> list[list[str]]:
    """Draft a limit on the 95th percentile of a histogram, preferably one of latency.

    The limit is a bucket's edge, since a histogram does not show where values lie within a bucket.
    """
    histograms = [name for name, family in fields.items() if family.type == "histogram"]
    for name in sorted(histograms, key=lambda name: not _LATENCY.search(name)):
        below: Counter[float] = Counter()
        for sample in fields[name].samples:
            if _BUCKET_EDGE.fullmatch(edge := sample.labels.get("le", "")):
                below.update({float(edge): sample.value})
        if edges := sorted(filter(math.isfinite, below)):
            enough = [edge for edge in edges if below[edge] >= 0.99 * below[math.inf] > 0] or edges[-1:]
            used[name] = "histograms", _selector(fields[name])
            limit = f"at_most: {enough[0]!r}  # choose the edge of a bucket"
            return [[f"{name}_p95", f"quantile: {{of: {name}, q: 0.95}}", limit]]
    return []


def _any(fields: dict[str, Metric], used: UsedMetrics) -> list[list[str]]:
    for name, family in fields.items():
        if family.type != "histogram":
            used[name] = _KEYS[family.type], _selector(family)
            kind = [f"total: {name}", "window: 1d"] if family.type == "counter" else [f"value: {name}"]
            return [[f"{name}_cap", *kind, "at_most: 1000"]]
    raise InputError("the page's histograms have no buckets")
