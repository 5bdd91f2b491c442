"""Channels send a notice to one outside service each. This module registers them by name."""

from alerting.receiver import Receiver
from rules.spec.settings_base import Family

RECEIVERS: Family[Receiver] = Family(
    slack="alerting.slack:Slack",
    pagerduty="alerting.pagerduty:PagerDuty",
    alertmanager="alerting.alertmanager:Alertmanager",
    webhook="alerting.webhook:Webhook",
    kubernetes_job="alerting.kubernetes_job:KubernetesJob",
    kubernetes_scale="alerting.kubernetes_scale:KubernetesScale",
)
