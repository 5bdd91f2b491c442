"""Applies a switch's `keep_serving`: a kill that would leave too few live versions needs approval."""

from monitor.config import Config
from monitor.config.action_settings import serving_fields
from monitor.model.acting_state import ActingState
from monitor.model.slice_matching import within
from monitor.policy.switch_transitions import engaged_under_any_name
from monitor.presentation.action_reasons import too_few_versions
from rules.model.constraint import Constraint
from rules.model.statuses_and_incidents import LiveSlices


def too_few_left(
    config: Config, state: ActingState, rule: Constraint, slice: dict[str, str], live: LiveSlices
) -> str:
    """The reason why this kill needs approval under `keep_serving`, or "" if enough versions would remain.

    `live` lists the slices that the constraint's source is serving.
    """
    version = config.sources[rule.source].version
    if not (rule.kill and version and (least := config.switches[rule.kill].keep_serving)):
        return ""
    # A version that any switch of this source has stopped cannot take the traffic.
    switches = {other.kill for other in config.constraints_on(rule.source) if other.kill}
    stopped = [kill.slice for name in switches for kill in engaged_under_any_name(config, state, name)]
    fields = serving_fields(config, rule.source)
    place = {name: slice[name] for name in fields if name in slice and name != version}
    left = {
        one[version]
        for one in live
        if one.get(version, "") not in ("", slice[version])
        and within(one, place)
        and not any(within(slice | one, killed) for killed in stopped)
    }
    return too_few_versions(len(left), least) if len(left) < least else ""
