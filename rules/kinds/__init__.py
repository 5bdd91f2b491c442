"""The kinds of constraint, by the key that declares each."""

from rules.model.constraint import Constraint
from rules.spec.settings_base import Family

KINDS: Family[Constraint] = Family(
    mean="rules.kinds.mean:Mean",
    metric="rules.kinds.metric.constraint:Metric",
    quantile="rules.kinds.quantile.constraint:Quantile",
    gap="rules.kinds.gap.constraint:Gap",
    divergence="rules.kinds.proxy_divergence.constraint:Divergence",
    agreement="rules.kinds.agreement.constraint:Agreement",
    drift="rules.kinds.drift.constraint:Drift",
    never="rules.kinds.never:Never",
    total="rules.kinds.total.constraint:Total",
    value="rules.kinds.value:Value",
    multiplier="rules.kinds.multiplier.constraint:Multiplier",
    kkt="rules.kinds.kkt:Kkt",
)
