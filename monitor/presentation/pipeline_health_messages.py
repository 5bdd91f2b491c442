"""The messages of the health alerts that a source's pipeline raises, and its advice on rejected rows."""

from collections.abc import Mapping

from monitor.model.feeds_and_deliveries import show_feed
from monitor.presentation.phrases import first_few
from rules.core.quantities import show_duration
from rules.evaluation.coverage.blind_spot_tracking import Coverage
from rules.evaluation.reference_wait import ReferenceWait
from rules.model.statuses_and_incidents import show_slice
from rules.wording.blind_spots import cannot_judge

_MAX_NAMED = 3

TOO_MANY_SLICES = (
    "{name} has more than {limit:,} slices. The rest share one series, which can hide a violation; raise "
    "`max_slices` or slice by fewer values."
)
TOO_MANY_GROUPS = (
    "{name} has more groups than `max_groups`. The rest are pooled, which can hide a violation, so it does "
    "not hold; raise `max_groups` or list the `groups` that matter."
)
WRONG_PROBABILITY = (
    "Some labels have a `{field}` that is missing, above 1 or below `min_probability` ({lowest:g}). They "
    "count as unusable, which delays `holds`."
)
CACHE_UNWRITABLE = (
    "The cache cannot be written ({error}). Nothing is lost, but the index of ids now takes memory, and "
    "labels join slowly. Make room there, or set `cache.folder`."
)
REJECTED_LABELS = (
    "their labels were rejected for a bad id or time, or are no records. Fix the labels' ids and "
    "`truth.time`, or the source's `time_format` and `timezone`"
)
STUCK_ID = (
    "they were dropped as repeats, but differ from each other and share one id. Give each event an id of "
    "its own, or set `on_repeat: replace` if they restate one event"
)


def silent_feed(source: str, feed: str, constraint: str | None, seconds: float) -> str:
    """The message that a feed has no usable data for one `constraint`, or for any if that is None."""
    missing = show_feed(feed) + (f" for {constraint}" if constraint else "")
    duration = show_duration(seconds)
    return f"Source {source} has brought no usable {missing} in {duration}, so nothing is being checked."


def missing_reference(waits: Mapping[str, ReferenceWait], read_error: str | None) -> str:
    """The message that constraints lack their reference. `waits` has their states, by constraint name."""
    first = min(waits.values(), key=lambda wait: wait.over)
    why = f"Cannot read {read_error}." if read_error and not first.over else first.summary()
    return f"{first_few(list(waits), _MAX_NAMED)} cannot be {'fully ' * first.over}checked. {why}"


def blind_spot(names: list[str], coverage: Coverage) -> str:
    """The message for constraints whose blind spots began together. `coverage` is the first constraint's."""
    worst, *others = coverage.spots
    sentences = [cannot_judge(worst, names[0], f" for {show_slice(worst.slice)}" if worst.slice else "")]
    if slices := [show_slice(spot.slice) for spot in others if spot.slice]:
        sentences.append(f"It has blind spots for {first_few(slices, _MAX_NAMED)} too.")
    if len(names) > 1:
        sentences.append(f"The same goes for {first_few(names[1:], _MAX_NAMED)}.")
    return " ".join([*sentences, "This could hide a violation, so it does not hold."])


def too_many_ids(capacity: int, max_ids: int, sampling: bool) -> str:
    limit, remedy = "the disk and `cache.max_mib` have room for", "Make more room"
    if capacity == max_ids:
        limit, remedy = f"`max_ids` allows ({max_ids:,})", "Raise `max_ids`"
    sampled = " Only a random sample of events waits for a label, so verdicts that need labels come later."
    return (
        f"There are more ids or labels than {limit}.{sampled if sampling else ''} The oldest ids are "
        f"forgotten early, and their repeats would count twice. {remedy}, or shorten `remember_ids` and "
        "`truth.within`."
    )
