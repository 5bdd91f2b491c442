"""What decisions remember, and what they ask to be done."""

from dataclasses import dataclass, field

from monitor.model.alert_group import AlertGroup
from monitor.model.enforcer_delivery import Deliveries
from monitor.model.kill import Kill
from monitor.model.known_switch import SwitchHistory
from monitor.model.silence import Silence


@dataclass
class ActingState:
    """The groups of one source or of all, and what all sources share."""

    groups: dict[str, AlertGroup] = field(default_factory=dict)
    kills: dict[str, Kill] = field(default_factory=dict)
    """By place."""
    retrained: dict[str, float] = field(default_factory=dict)
    """When each receiver was last asked to retrain."""
    silences: list[Silence] = field(default_factory=list)
    switch_history: SwitchHistory = field(default_factory=dict)
    deliveries: Deliveries = field(default_factory=dict)
    """What had become of the kills and releases for enforcers when this was loaded. It is never saved."""
