"""The state on which decisions about notices, retraining and kills are based."""

from dataclasses import dataclass, field

from monitor.model.alert_group import AlertGroup
from monitor.model.enforcer_delivery import Deliveries
from monitor.model.kill import Kill
from monitor.model.silence import Silence
from monitor.model.switch_across_edits import SwitchHistory
from rules.model.actions_taken import Action
from rules.model.statuses_and_incidents import Incident


@dataclass
class ActingState:
    """The alert groups and incidents of one source or of all, and the state that all sources share."""

    groups: dict[str, AlertGroup] = field(default_factory=dict)
    incidents: dict[str, Incident] = field(default_factory=dict)
    """By key: the groups' members, and the incidents that have closed since this state was loaded."""
    kills: dict[str, Kill] = field(default_factory=dict)
    """The engaged kills and those that await approval, by `slice_key`."""
    retrained: dict[str, float] = field(default_factory=dict)
    """When each receiver was last asked to retrain."""
    silences: list[Silence] = field(default_factory=list)
    switch_history: SwitchHistory = field(default_factory=dict)
    deliveries: Deliveries = field(default_factory=dict)
    """How far kills and releases had been delivered when this state was loaded. Changes are not saved."""

    def members(self, group: AlertGroup) -> list[Incident]:
        return [self.incidents[key] for key in group.members]

    def groups_by_member(self) -> dict[str, AlertGroup]:
        """Each open incident's group, by the incident's key."""
        return {key: group for group in self.groups.values() for key in group.members}

    def add_actions(self, incident: Incident, *actions: Action) -> Incident:
        """Record what was done about an incident, and return it with these actions."""
        updated = self.incidents[incident.key] = incident.with_actions(*actions)
        return updated
