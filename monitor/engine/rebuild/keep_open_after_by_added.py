"""Keeps a page open when a `by` is added in mid-incident, although no finer slice has a proof yet.

The evaluator from before the edit, called the wider one, keeps running until its incidents have closed, and
opens no others. The first incident in a finer slice takes over the wider incident's key, and so its page. The
wider incident stays open but hidden, and takes the key back if that `by` is replaced. It may still kill only
if its violation implies one in a finer slice.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from monitor.engine.saved_state.constraint_prefixes import WIDER, prefix_of
from monitor.presentation.kept_event_notes import PROVED_BEFORE_RESLICING
from monitor.presentation.notices import worst_first
from rules.evaluation.evaluator import ConstraintEvaluator
from rules.evaluation.incidents import saved_incidents
from rules.evaluation.incidents_after_rebuild import outlasting
from rules.model.statuses_and_incidents import Incident, Status, Transition
from rules.state import Parts, StateError, prefixed, under


class ReslicedIncidents:
    def __init__(self, declared: Mapping[str, ConstraintEvaluator]) -> None:
        self._declared = declared
        self.evaluators: list[ConstraintEvaluator] = []
        self._visible: dict[str, dict[str, str]] = {}  # by incident key, the slice that has the page
        self._stored: dict[str, set[str]] = {}  # the names of each wider evaluator's parts, by its prefix
        self._moved: Parts = {}

    def load(self, parts: dict[str, bytes], obsolete: set[str]) -> set[str]:
        """Resume the saved evaluators that differ from a declared constraint only by its added `by`.

        `obsolete` has the prefixes of the candidates. Returns the prefixes of those that were resumed.
        """
        taken = set()
        for prefix in sorted(obsolete):
            with suppress(StateError):  # Its incidents are then settled as after any other edit.
                if self._resume(prefix, under(prefix, parts)):
                    taken.add(prefix)
        widest_first = sorted(self.evaluators, key=lambda one: len(one.constraint.by))
        for evaluator in (*widest_first, *self._declared.values()) if taken else ():
            self._visible |= {one.key: one.slice for one in evaluator.incidents()}
        return taken

    def _resume(self, prefix: str, own: dict[str, bytes]) -> bool:
        incidents = saved_incidents(own)
        finer = self._declared.get(incidents[0].name) if incidents else None
        if not finer or not (rule := outlasting(finer.constraint, incidents[0].slice)):
            return False
        context = finer.context
        evaluator = ConstraintEvaluator(rule, context.schema, context.every, context.timed, context.releases)
        if prefix.removesuffix(WIDER) != prefix_of(evaluator):
            return False
        evaluator.load(dict(own))
        if not rule.can_pool():
            evaluator.supersede()
        self.evaluators.append(evaluator)
        self._stored[_prefix(evaluator)] = set(own)
        if prefix != _prefix(evaluator):
            self._moved |= prefixed(prefix, dict.fromkeys(own)) | prefixed(_prefix(evaluator), own)
        return True

    def take_back(self, abandoned: Sequence[Incident], now: float) -> tuple[list[Incident], list[Transition]]:
        """Resume the wider incidents whose finer successors an edit has `abandoned`.

        Returns the abandoned incidents that nothing continues, and the transitions of the resumed ones.
        """
        keys, transitions = {one.key for one in abandoned}, []
        for evaluator in self.evaluators:
            if keys & {one.key for one in self._visible_incidents(evaluator)}:
                evaluator.doubt_evidence(now)
                transitions += [
                    Transition("worse", one, now)
                    for one in self._visible_incidents(evaluator)
                    if one.key in keys
                ]
        open = {one.key for evaluator in self._declared.values() for one in evaluator.incidents()}
        left = {one.key: one for one in abandoned if one.key not in self._visible and one.key not in open}
        return list(left.values()), transitions

    def incidents(self) -> list[Incident]:
        return [one for evaluator in self.evaluators for one in self._visible_incidents(evaluator)]

    def status(self, now: float) -> Iterator[Status]:
        for evaluator in self.evaluators:
            keys = {one.key for one in self._visible_incidents(evaluator)}
            for status in evaluator.status(now) if keys else ():
                if status.details.get("incident") in keys:
                    status.details["summary"] = PROVED_BEFORE_RESLICING
                    yield status

    def resolve(self, key: str, now: float, why: str) -> Transition | None:
        """Resolve a wider incident, and restart the finer series within it that have no incident.

        Otherwise their old events would soon page again.
        """
        for evaluator in self.evaluators:
            if any(one.key == key for one in self._visible_incidents(evaluator)):
                end, finer = evaluator.resolve(key, now, why), self._declared[evaluator.constraint.name]
                for series in finer.slices.all().tolist():
                    within = self._visible[key].items() <= finer.slices.values(series).items()
                    if within and not finer.has_incident(series):
                        finer.restart(series, now, why)
                return end
        return None

    def settle(self, transitions: list[Transition], now: float) -> list[Transition]:
        """Turn the transitions of all evaluators, declared and wider, into those that are reported."""
        if not self.evaluators:
            return transitions
        continued, reported = self._hand_over(transitions), []
        for transition in transitions:
            incident = transition.incident
            if old := continued.get(incident.key):
                transition = Transition("worse", incident.continuing(old), transition.at)
            elif (wider := self._owner(incident)) and self._visible.get(incident.key) != incident.slice:
                if transition.event == "opened":
                    wider.resolve(incident.key, now, "")
                continue
            elif transition.event == "closed" and self._visible.pop(incident.key, None) is not None:
                for evaluator in self.evaluators:
                    evaluator.resolve(incident.key, now, "")
            reported.append(transition)
        for evaluator in self.evaluators:
            list(evaluator.warnings.take_news())  # The declared constraint gives the early warnings.
        self.evaluators = [one for one in self.evaluators if one.incidents()]
        return reported

    def _hand_over(self, transitions: list[Transition]) -> dict[str, Incident]:
        """Let newly opened finer incidents take over the keys of wider ones.

        Returns each wider incident that was taken over, by the original key of the finer one.
        """
        waiting, continued = self.incidents(), {}
        opened = [one.incident for one in transitions if one.event == "opened"]
        for new in worst_first([one for one in opened if not self._owner(one)]):
            wider = (one for one in waiting if one.name == new.name and one.slice.items() < new.slice.items())
            if (old := next(wider, None)) and self._declared[new.name].continue_incident(old, new.key):
                waiting.remove(old)
                continued[new.key], self._visible[old.key] = old, new.slice
        return continued

    def dump(self) -> Parts:
        parts, self._moved = self._moved, {}
        running = {_prefix(one): one for one in self.evaluators}
        for prefix, names in list(self._stored.items()):
            if prefix in running:
                names.update(changed := running[prefix].dump())
                parts |= prefixed(prefix, changed)
            else:
                parts |= prefixed(prefix, dict.fromkeys(self._stored.pop(prefix)))
        return parts

    def _visible_incidents(self, evaluator: ConstraintEvaluator) -> list[Incident]:
        return [one for one in evaluator.incidents() if self._visible.get(one.key) == one.slice]

    def _owner(self, incident: Incident) -> ConstraintEvaluator | None:
        """The wider evaluator that this incident is of, if any."""
        for evaluator in self.evaluators:
            rule = evaluator.constraint
            if (rule.name, rule.slice_names(evaluator.context.schema)) == (incident.name, (*incident.slice,)):
                return evaluator
        return None


def _prefix(evaluator: ConstraintEvaluator) -> str:
    """The prefix under which a wider evaluator is saved.

    It differs from the evaluator's prefix before the edit. Otherwise undoing the edit would load this state,
    which is incomplete because the evaluator opens no new incidents.
    """
    return prefix_of(evaluator) + WIDER
