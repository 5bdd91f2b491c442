"""A file's audit queues: what a reviewer may see of their events, and by what they may be sliced."""

from dataclasses import dataclass

from connectors.source import Source
from monitor.config.model import Config
from rules.analysis.causes.searchable_fields import measured_fields
from rules.core.errors import InputError
from rules.model.constraint import Constraint
from rules.spec.source_schema import Truth


@dataclass(frozen=True)
class AuditQueue:
    """One feed of truth that has `sampling: audit`. `feed` is empty for a single `truth`."""

    config: Config
    source: str
    feed: str

    @property
    def name(self) -> str:
        return f"{self.source}.{self.feed}" if self.feed else self.source

    @property
    def settings(self) -> Source:
        return self.config.sources[self.source]

    @property
    def truth(self) -> Truth:
        return self.settings.feeds[self.feed]

    def shown(self) -> list[str]:
        """The event fields that a reviewer may see.

        The version, the `guided_by` score and the fields measured by this feed's constraints or their proxies
        are hidden, because they would bias the reviewer's answers.
        """
        readers = self._readers()
        proxies = filter(None, (self.config.constraint(rule.proxy) for rule in readers if rule.proxy))
        hidden = {self.settings.version, self.truth.guided_by}
        hidden.update(*map(measured_fields, [*readers, *proxies]))
        return [name for name in self.settings.event_fields if name not in hidden]

    def check_slice(self, slice: dict[str, str]) -> None:
        """Raise `InputError` unless audits can be leased for this slice alone.

        Every constraint that reads this feed must be sliced by each of the slice's fields. Otherwise the
        slice would be over-represented among a series' labels, and would bias its estimate.
        """
        fields = self.settings.event_fields
        for name, value in slice.items():
            if name not in fields or fields[name].type == "number":
                raise InputError(f"slice: {name[:60]!r} is no text or bool field of source {self.source}")
            if fields[name].type == "bool" and value not in ("true", "false"):
                raise InputError(f"slice: {name} is true or false")
            for rule in self._readers():
                if name not in rule.slice_fields(self.settings):
                    raise InputError(
                        f"slice: reviewing one {name} first would bias {rule.name}, which counts all of them "
                        f"together; give it `by: [{name}]`, or lease without this slice"
                    )

    def _readers(self) -> list[Constraint]:
        own = self.config.constraints_on(self.source)
        return [rule for rule in own if self.feed in rule.feeds(self.settings)]


def audit_queues(config: Config, source: str | None = None, feed: str | None = None) -> list[AuditQueue]:
    """The configuration's audit queues, optionally only those of one source or feed."""
    queues = (AuditQueue(config, *names) for names in config.feeds_of_truth.values())
    return [
        one
        for one in queues
        if one.truth.sampling == "audit" and source in (None, one.source) and feed in (None, one.feed)
    ]
