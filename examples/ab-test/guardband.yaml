# An A/B test: a new policy may not lose more than half a point of click rate against the control.
# It runs on the Open Bandit Dataset; see docs/data/datasets.md.
#   guardband replay --input zozo_bandit_clicks.csv
sources:
  impressions:
    type: http
    time: ts
    version: policy
    fields:
      policy: text
      click: bool

constraints:
  - name: no-worse-than-control
    source: impressions
    gap: {of: click, across: policy, baseline: random}
    at_least: -0.5%
    window: 14d
    hard: true
    notify: [team]

receivers:
  team: {type: slack, webhook_url: "${SLACK_WEBHOOK}"}
