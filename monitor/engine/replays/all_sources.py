"""Replays all the sources of a file, and combines the results."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from connectors.decode.whole_file import read_file
from connectors.source import Batch, Source
from monitor.config import Config
from monitor.engine.reference.read_files import needed_reference
from monitor.engine.replays.one_source import Input, Observer, Period, ReplayResult, replay
from monitor.engine.source_pipeline import SourcePipeline, new_pipeline
from monitor.engine.status_json import ordered_statuses, summary
from monitor.model.feeds_and_deliveries import Feed, labels_of
from rules.core.errors import InputError
from rules.core.frame import Frame
from rules.model.health_alert_causes import HealthCause
from rules.model.statuses_and_incidents import HealthAlert, Incident, Status, json_time

InputsBySource = dict[str, dict[Feed, Input]]


@dataclass(frozen=True)
class ReplayOutcome:
    config: Config
    played: dict[str, ReplayResult]
    statuses: list[Status]
    incidents: list[Incident]
    """In the order in which they opened, with their causes and the actions that a daemon would have taken."""

    @property
    def sources(self) -> dict[str, Any]:
        return {
            name: played.counts() | {"accounts": played.pipeline.accounts(played.end)}
            for name, played in self.played.items()
        }

    @property
    def period(self) -> Period | None:
        return Period.covering(played.period for played in self.played.values())

    @property
    def health_alerts(self) -> list[HealthAlert]:
        """The alerts to report. `no_data` is left out, since a quiet period in the past needs no action."""
        news = (news for played in self.played.values() for news in played.news)
        return [
            one
            for one in news
            if isinstance(one, HealthAlert) and one.event == "opened" and one.cause != HealthCause.NO_DATA
        ]

    def as_json(self) -> dict[str, Any]:
        period = self.period and {"from": json_time(self.period.first), "to": json_time(self.period.last)}
        return summary(self.config, self.statuses, self.incidents, self.sources) | {"period": period}


def play(
    config: Config, inputs: InputsBySource, until: float | None = None, observer: Observer | None = None
) -> ReplayOutcome:
    """Replay every source. One with no input is `no_data`, as is one that went silent before `until`."""
    played = {}
    for name in config.sources:
        feeds = inputs.get(name, {})
        pipeline = partial(_pipeline, config, name, needed_reference(config, name) if feeds else None)
        played[name] = replay(pipeline, feeds, config.evaluate_every, until, observer)
    statuses = [status for one in played.values() for status in one.status()]
    return ReplayOutcome(config, played, ordered_statuses(config, statuses), _incidents(config, played))


def _incidents(config: Config, played: dict[str, ReplayResult]) -> list[Incident]:
    """The incidents with their actions and causes.

    The imports are local, so that a replay without incidents does not spend time on them.
    """
    if not any(one.incidents() for one in played.values()):
        return []
    from monitor.engine.incident_events.search_causes import explained
    from monitor.policy.actions_in_replay import dry_run

    news = sorted((news for one in played.values() for news in one.news), key=lambda news: news.at or 0)
    incidents = dry_run(config, news, max(one.end for one in played.values()))
    return explained(config, {name: one.pipeline.kept() for name, one in played.items()}, incidents)


def _pipeline(config: Config, name: str, reference: Frame | None) -> SourcePipeline:
    pipeline = new_pipeline(config, name, live=False)
    if reference is not None:
        pipeline.reference.store_file(reference)
    return pipeline


def from_files(
    config: Config,
    events: dict[str, list[Path]],
    labels: dict[str, list[Path]],
    progress: Callable[[Path, float], None] | None = None,
) -> InputsBySource:
    def read(paths: list[Path], source: Source, needed: set[str]) -> Iterator[Batch]:
        for path in paths:
            for batch in read_file(path, source, progress and partial(progress, path)):
                if missing := sorted(needed.intersection(batch.details.get("missing_columns", ()))):
                    raise InputError(
                        f"{path} has no column for {', '.join(missing)}, which a constraint needs; "
                        "a field's `from` names its column"
                    )
                yield batch

    inputs: InputsBySource = {name: {} for name in config.sources}
    for name, paths in events.items():
        source = config.sources[name]
        rules = config.constraints_on(name) if source.on_repeat != "merge" else []
        needed = {field for rule in rules for field in rule.columns(source)}
        inputs[name]["events"] = partial(read, paths, source, needed)
    for key, paths in labels.items():
        name, feed = config.feeds_of_truth[key]
        inputs[name][labels_of(feed)] = partial(read, paths, config.sources[name].labels(feed), set())
    return inputs
