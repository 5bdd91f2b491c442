"""Whether the receivers under a switch's `enforce` have carried out its state.

A switch's state is the desired state. An engaged slice is *enforced* once each of its enforcers has confirmed
the kill, and for as long as none reports otherwise.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from alerting.notice import Notice
from monitor.config import Config
from monitor.model.enforcer_delivery import Deliveries, EnforcerDelivery, EnforcerProgress
from monitor.model.kill import Kill
from monitor.model.switch_across_edits import SwitchHistory
from monitor.policy.switch_name_history import by_has_changed, name_in_file
from monitor.presentation.enforcement import NOT_CALLED, OLDER_THAN_BY, kill_summary, with_enforcement


@dataclass(frozen=True)
class Enforcement:
    config: Config
    history: SwitchHistory
    deliveries: Deliveries

    def enforcers(self, kill: Kill) -> tuple[str, ...]:
        """The receivers that must enforce a kill. A switch that was removed keeps those that it had."""
        if not kill.engaged:
            return ()
        switch = self.config.switches.get(name_in_file(self.config, self.history, kill.switch))
        return tuple(dict.fromkeys(switch.enforce)) if switch else kill.enforced

    def past_and_present_enforcers(self, kill: Kill) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*kill.enforced, *self.enforcers(kill))))

    def new_enforcers(self, kill: Kill) -> list[str]:
        """The enforcers that have not been sent this kill.

        It is empty if the switch's `by` has changed since the kill, since they might then stop too much.
        """
        if by_has_changed(self.config, self.history, kill.switch, kill.slice):
            return []
        return [name for name in self.enforcers(kill) if name not in kill.enforced]

    def unconfirmed_releases(self) -> list[EnforcerDelivery]:
        """The releases that an enforcer has not confirmed, so that it may still be stopping the slice."""
        return [
            one
            for one in self.deliveries.values()
            if one.event == "released" and not one.confirmed and one.receiver in self.config.receivers
        ]

    def wanted(self, kills: Iterable[Kill]) -> list[EnforcerDelivery]:
        """The deliveries that the file still calls for: those of these kills, and unconfirmed releases."""
        of_kills = [
            delivery
            for kill in kills
            for name in self.enforcers(kill)
            if name in self.config.receivers and (delivery := self._delivery(kill, name))
        ]
        return of_kills + self.unconfirmed_releases()

    def stalled(self, kills: Iterable[Kill]) -> list[EnforcerDelivery]:
        """The `wanted` deliveries that need a retry or a periodic check, but have none scheduled."""
        return [
            one
            for one in self.wanted(kills)
            if not one.scheduled
            and (not one.confirmed or self.config.receivers[one.receiver].check_kill_every)
        ]

    def as_json(self, kill: Kill) -> dict[str, Any]:
        """The keys that the API adds to a switch's slice. `enforced` is null if nothing is to enforce it."""
        progress = self._progress(kill, committed=True)
        enforced = all(one.enforced for one in progress) if progress else None
        return {
            "enforced": enforced,
            "enforcers": [vars(one) for one in progress],
            "summary": kill_summary(kill, enforced),
        }

    def annotate(self, notice: Notice, kills: Iterable[Kill]) -> Notice:
        """Add to a notice how far these kills are enforced."""
        return with_enforcement(notice, [(kill, self._progress(kill, committed=False)) for kill in kills])

    def _delivery(self, kill: Kill, receiver: str) -> EnforcerDelivery | None:
        """This kill's delivery to the receiver. None if there is none, or only one of an earlier kill."""
        delivery = self.deliveries.get((kill.slice_key, receiver))
        return delivery if delivery and delivery.key == kill.key else None

    def _progress(self, kill: Kill, committed: bool) -> list[EnforcerProgress]:
        """Each enforcer's progress on this kill.

        A missing delivery is reported as an error only if the kill is `committed`, since the deliveries of a
        new kill are not stored until then.
        """
        found = []
        for name in self.enforcers(kill):
            if delivery := self._delivery(kill, name):
                error = None if delivery.confirmed else delivery.error
            elif by_has_changed(self.config, self.history, kill.switch, kill.slice):
                error = OLDER_THAN_BY
            else:
                error = NOT_CALLED if committed and name in kill.enforced else None
            found.append(EnforcerProgress(name, bool(delivery and delivery.confirmed), error))
        return found
