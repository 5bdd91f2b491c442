"""Puts incidents and health alerts into alert groups, so that many failing slices page only a few times."""

from collections.abc import Iterable, Sequence

from alerting.notice import digest
from monitor.model.alert_group import AlertGroup
from monitor.policy.decision_base import Decision
from rules.core.quantities import HOUR, MINUTE
from rules.model.health_alert_causes import HealthCause
from rules.model.statuses_and_incidents import HealthAlert, Incident

MAX_SEPARATE = 5
"""In one burst, this many of a constraint's incidents get a group each. Further ones share a group."""
BURST_GAP = 10 * MINUTE
"""A burst of incidents ends after this long without a new one.

The gap is needed because slices that fail together are proved at different ticks.
"""
JOINABLE_FOR = HOUR
"""How long new incidents may join a shared group.

It is limited because an incident that joins an acknowledged alert pages nobody.
"""
HARD_JOINABLE_FOR = 5 * MINUTE


def may_join(age: float, hard: bool) -> bool:
    """Whether an incident may join an alert of this age. The age is negative if the clock was set back."""
    return 0 <= age <= (HARD_JOINABLE_FOR if hard else JOINABLE_FOR)


class AlertGrouper(Decision):
    def add_health_alert(self, alert: HealthAlert) -> None:
        # A health alert is held while its source catches up, since the backlog may be its cause. A failed
        # evaluation is not held, since a backlog cannot cause it.
        held = [] if alert.cause == HealthCause.EVALUATION_FAILED else [alert.key]
        group = AlertGroup(alert.key, alert.source, "", health_alert=alert, held=held)
        self.state.groups.setdefault(alert.key, group)

    def add(self, keys: Iterable[str]) -> None:
        """Put new incidents into groups, where they are held until `release_held`."""
        grouped = self.state.groups_by_member()
        by_constraint: dict[str, list[Incident]] = {}
        for incident in (self.state.incidents[key] for key in keys if key not in grouped):
            by_constraint.setdefault(incident.name, []).append(incident)
        for name, incidents in by_constraint.items():
            shared = self._shared_group(name, incidents)
            for incident in incidents:
                group = shared or AlertGroup(incident.key, incident.source, name, created_at=self.now)
                group.members.append(incident.key)
                group.held.append(incident.key)
                group.total += 1
                group.changed_at = self.now
                self.state.groups[group.key] = group
                self.effects.links.add((incident.key, group.key))

    def mark_worse(self, keys: Iterable[str]) -> None:
        """These incidents have a worse proof, so their groups' receivers are due an update."""
        groups = self.state.groups_by_member()
        for key in keys:
            if group := groups.get(key):
                group.outdated = list(group.notified_at)
                group.held_updates = sorted({*group.held_updates, key})

    def remove(self, keys: Sequence[str]) -> list[tuple[AlertGroup, Incident]]:
        """Take closed incidents out of their groups. Returns each emptied group with its last incident."""
        groups, emptied = self.state.groups_by_member(), []
        for key in keys:
            if group := groups.get(key):
                group.members.remove(key)
                if key in group.held:
                    group.held.remove(key)
                if not group.members:
                    emptied.append((group, self.state.incidents[key]))
        return emptied

    def release_held(self) -> tuple[set[str], set[str]]:
        """Stop holding anything back. Returns the keys that were held as new, and those held as worse."""
        new: set[str] = set()
        worse: set[str] = set()
        for group in self.state.groups.values():
            new.update(group.held)
            worse.update(group.held_updates)
            group.held, group.held_updates = [], []
        return new, worse

    def _shared_group(self, name: str, new: list[Incident]) -> AlertGroup | None:
        """The group that a constraint's new incidents share, or None if they are few enough to have one each.

        They join an existing group only if it already has their model versions.
        """
        groups = self.state.groups.values()
        recent = [group for group in groups if group.name == name and self.now - group.changed_at < BURST_GAP]
        spreading = any(group.changed_at > group.created_at for group in recent)
        if not spreading and len(recent) + len(new) <= MAX_SEPARATE:
            return None
        source = self.config.sources.get(new[0].source)

        def versions(incidents: Iterable[Incident]) -> set[str | None]:
            return {one.slice.get(source.version) for one in incidents if source and source.version}

        for group in recent:
            began = min([group.created_at, *(alert.began for alert in group.version_alerts.values())])
            joinable = group.shared and may_join(self.now - began, new[0].hard)
            if joinable and versions(new) <= versions(self.state.members(group)):
                return group
        return AlertGroup(digest("group", new[0].key), new[0].source, name, shared=True, created_at=self.now)
