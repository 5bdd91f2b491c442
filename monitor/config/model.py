"""The model of the whole configuration file."""

from pathlib import Path

import pydantic

from alerting.receiver import Receiver
from connectors.source import Source
from monitor.config.action_settings import Acting
from monitor.config.server_settings import Serving
from rules.core.quantities import Duration
from rules.model.constraint import Constraint
from rules.spec.settings_base import Name, Names
from rules.spec.source_schema import Schema


class Config(Serving, Acting):
    """A guardband.yaml."""

    evaluate_every: Duration = 15.0
    """Ticks fall on its multiples since the Unix epoch."""
    include: Names = ()
    """Files with more constraints, receivers and switches, such as `teams/*.yaml`. Paths start here."""
    sources: dict[Name, Source]
    constraints: list[Constraint]
    receivers: dict[Name, Receiver] = {}

    _path: Path = pydantic.PrivateAttr(Path("guardband.yaml"))
    _by_file: dict[str, tuple[str, ...]] = pydantic.PrivateAttr({})

    @property
    def path(self) -> Path:
        return self._path

    @property
    def folder(self) -> Path:
        """The folder that relative paths start from."""
        return self._path.absolute().parent

    def constraints_on(self, source: str) -> list[Constraint]:
        return [rule for rule in self.constraints if rule.source == source]

    def constraints_in(self, file: str) -> tuple[str, ...]:
        """The names of the constraints that an included file declares. "" stands for the main file."""
        return self._by_file.get(file, ())

    @property
    def feeds_of_truth(self) -> dict[str, tuple[str, str]]:
        """Maps each feed of truth's name in commands, such as `chat` or `chat.review`, to (source, feed)."""
        return {
            f"{name}.{feed}" if feed else name: (name, feed)
            for name, source in self.sources.items()
            for feed in source.feeds
        }

    def source_of(self, rule: Constraint) -> Schema:
        """A constraint's source, with only the feeds of truth that it reads."""
        return rule.narrowed(self.sources[rule.source])

    def constraint(self, name: str) -> Constraint | None:
        return next((constraint for constraint in self.constraints if constraint.name == name), None)
