"""Runs a file of tests through the engine, and compares the results with their expectations."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from monitor.config import Config, load
from monitor.config.reading.validation_messages import validate_or_raise
from monitor.config.reading.yaml_document import Document
from monitor.config.requested_slice_normalisation import rule_spellings
from monitor.engine.replays.all_sources import InputsBySource, ReplayOutcome, play
from monitor.presentation.phrases import series_title
from monitor.ruletests.file_schema import Expectation, RuleTest, Suite
from monitor.ruletests.traffic import START, batches
from rules.model.statuses_and_incidents import Status, show_slice
from rules.spec.canonical_values import spell_slice


@dataclass(frozen=True)
class Result:
    file: str
    name: str
    failures: list[str]


def run_file(path: Path, adapted: Callable[[Config], Config] = lambda config: config) -> Iterator[Result]:
    """Run each test in a file, and yield its result. `adapted` may change the rules after they are loaded."""
    document = Document(path)
    suite = validate_or_raise(Suite, document.data, document)
    document.raise_errors()  # those found while parsing, such as a key that is given twice
    config = adapted(load(path.parent / suite.rules, secrets=False))
    for index, test in enumerate(suite.tests):
        for problem in test.problems(config):
            document.report(problem.under("tests", index))
    document.raise_errors()
    # Every test event has a time, as it would have under `run`.
    timed = {
        name: s if s.timed else s.model_copy(update={"time": "@at"}) for name, s in config.sources.items()
    }
    config = config.model_copy(update={"sources": timed})
    for index, test in enumerate(suite.tests):
        failures = [
            f"{document.place(('tests', index, 'expect', number))}: {failure}"
            for number, failure in _failures(config, test)
        ]
        yield Result(str(path), test.name, failures)


def _failures(config: Config, test: RuleTest) -> Iterator[tuple[int, str]]:
    """Run one test, and yield the expectation's index and a message for each failure."""
    feeds = batches(config, test.events)
    inputs: InputsBySource = {
        name: {feed: partial(iter, some) for feed, some in one.items()} for name, one in feeds.items()
    }

    @cache
    def outcome(at: float | None) -> ReplayOutcome:
        return play(config, inputs, None if at is None else START + at)

    for number, expected in enumerate(test.expect):
        yield from ((number, failure) for failure in _check(expected, outcome(expected.at)))


def _check(expected: Expectation, outcome: ReplayOutcome) -> Iterator[str]:
    rules = [rule for rule in outcome.config.constraints if rule.name == expected.constraint]
    wanted = spell_slice(expected.slice, rule_spellings(outcome.config, rules))
    all_series = [status for status in outcome.statuses if status.name == expected.constraint]
    series = [status for status in all_series if wanted.items() <= status.slice.items()]
    if not series:
        others = [show_slice(status.slice) for status in all_series[:10]]
        yield f"{expected.constraint} has no series for {show_slice(expected.slice)}; it has {others}"
    for status in series:
        title = series_title(status.name, status.slice)
        yield from (f"{title}: {difference}" for difference in _differences(expected, status))
    all_incidents = (incident for incident in outcome.incidents if incident.name == expected.constraint)
    incidents = [incident for incident in all_incidents if wanted.items() <= incident.slice.items()]
    if expected.incidents not in (None, len(incidents)):
        yield f"{expected.constraint}: expected {expected.incidents} incidents, got {len(incidents)}"
    actions = sorted({str(action) for incident in incidents for action in incident.actions})
    if expected.actions is not None and sorted(set(expected.actions)) != actions:
        yield f"{expected.constraint}: expected the actions {sorted(expected.actions)}, got {actions}"


def _differences(expected: Expectation, status: Status) -> Iterator[str]:
    if expected.verdict not in (None, status.verdict):
        yield f"expected {expected.verdict}, got {status.verdict} (estimate {status.estimate}, n {status.n})"
    if expected.n not in (None, status.n):
        yield f"expected n {expected.n}, got {status.n}"
    if expected.estimate is not None and not _matches(expected.estimate, status.estimate, expected.tolerance):
        yield f"expected the estimate {expected.estimate}, got {status.estimate}"
    for key, value in expected.details.items():
        if not _matches(value, status.details.get(key)):
            yield f"expected {key} {value!r}, got {status.details.get(key)!r}"


def _matches(expected: Any, got: Any, tolerance: float | None = None) -> bool:
    if not isinstance(got, float):
        return bool(expected == got)
    try:
        margin = abs(float(expected)) / 100 if tolerance is None else tolerance
    except (TypeError, ValueError):
        return False
    return math.isclose(float(expected), got, abs_tol=margin + 1e-12)
