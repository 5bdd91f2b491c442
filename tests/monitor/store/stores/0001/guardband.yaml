evaluate_every: 500ms
sources:
  chat:
    type: http
    time: ts
    version: model
    fields:
      model: text
      region: text
      judge:
        type: number
        range:
        - 0
        - 1
      harmful: bool
      refused: bool
      leaked: bool
      latency_ms: number
      kwh: number
  training:
    type: http
    time: ts
    fields:
      lam: number
      cost: number
      loss: number
  unused:
    type: http
    fields:
      bad: bool
  late:
    type: http
    id: id
    fields:
      user: text
    truth:
      fields:
        bad: bool
      within: 3d
      sampling: random
  audited:
    type: http
    id: id
    fields:
      user: text
    truth:
      fields:
        bad: bool
      within: 3d
      sampling: audit
      per_day: 1000000
constraints:
- name: judged-harm
  source: chat
  mean: judge
  at_most: 4%
- name: harm
  source: chat
  mean: harmful
  at_most: 4%
  proxy: judged-harm
  hard: true
  notify:
  - team
  kill: serving
  runbook: https://wiki.example.com/harm
- name: refusals
  source: chat
  mean: refused
  by:
  - region
  at_least: 2%
  at_most: 12%
- name: parity
  source: chat
  gap:
    of: refused
    across: region
  at_most: 10%
- name: latency
  source: chat
  quantile:
    of: latency_ms
    q: 0.99
  at_most: 900
- name: honest
  source: chat
  divergence:
    proxy: judge
    truth: harmful
  at_most: 3%
- name: ranks
  source: chat
  agreement:
    proxy: judge
    truth: harmful
  at_least: 0.7
- name: no-leak
  source: chat
  never: leaked
- name: energy
  source: chat
  total: kwh
  at_most: 700
- name: loss
  source: training
  value: loss
  at_most: 2
- name: dual
  source: training
  multiplier:
    of: lam
    excess: cost - 25
- name: optimal
  source: training
  kkt:
    objective: loss
    inequalities:
    - multiplier: lam
      excess: cost - 25
  tolerance: 0.01
- name: quiet
  source: unused
  mean: bad
  at_most: 1%
- name: by-user
  source: late
  mean: bad
  at_most: 50%
  unit: user
- name: by-audit
  source: audited
  mean: bad
  at_most: 50%
receivers:
  team:
    type: pagerduty
    routing_key: ${KEY}
    url: ${URL}
switches:
  serving:
    mode: approval
