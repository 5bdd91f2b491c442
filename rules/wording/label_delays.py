"""What users are told when the delay of labels depends, or may depend, on what the labels say."""

import math

from rules.core.quantities import MINUTE, show_duration
from rules.spec.expressions import Expression
from rules.spec.source_schema import Truth


def delay_depends_on_value(name: str, truth: Truth, value: Expression, lower_first: bool, wait: float) -> str:
    return (
        f"Labels with a {'lower' if lower_first else 'higher'} `{value}` come sooner than others, which "
        f"`sampling: {truth.sampling}` rules out, so the newest figures of {name} mislead. It cannot hold, "
        "and a violation must be proved on events older than "
        f"{show_duration(math.ceil(wait / MINUTE) * MINUTE)}. Set {_safe_sampling(truth)}."
    )


def waiting_for_labels(name: str, truth: Truth) -> str:
    return (
        f"The first labels put {name} beyond its limit, but most events have no label yet, and bad news may "
        f"be coming first. The proof waits for more labels, for at most {show_duration(truth.within)}. "
        f"If bad news does come first, or alone, set {_safe_sampling(truth)}."
    )


def _safe_sampling(truth: Truth) -> str:
    return "`sampling: outcome`" if truth.sampling == "random" else "`sampling: audit`, or else `outcome`"
