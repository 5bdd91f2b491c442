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
      user: text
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
      score:
        type: number
        range:
        - 0
        - 1
    truth:
      fields:
        bad: bool
      within: 3d
      sampling: audit
      per_day: 1000000
      guided_by: score
  outcomes:
    type: http
    id: id
    on_repeat: replace
    fields:
      user: text
    truth:
      fields:
        bad: bool
      within: 3d
      sampling: outcome
      otherwise:
        bad: false
  weighted:
    type: http
    id: id
    fields:
      user: text
    truth:
      fields:
        bad: bool
        p: number
      sampling: weighted
      probability: p
      min_probability: 0.1
  file:
    type: file
    path: events.jsonl
    start: beginning
    fields:
      x: number
    every: 1s
  sql:
    type: sql
    url: sqlite:///events.db
    query: SELECT * FROM events
    cursor: ref
    start: beginning
    fields:
      x: number
    every: 1s
  kafka:
    type: kafka
    brokers: ${KAFKA}
    topic: events
    start: beginning
    fields:
      x: number
    every: 1s
  mlflow:
    type: mlflow
    url: ${MLFLOW}
    run_id: ${RUN}
    fields:
      x: number
    every: 1s
  scrape:
    type: scrape
    url: ${SCRAPE}
    counters:
      x: x
    every: 1s
  prometheus:
    type: prometheus
    url: ${PROMETHEUS}
    counters:
      x: x
    every: 1s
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
- name: unit-mean
  source: chat
  mean: refused
  at_most: 20%
  unit: user
- name: unit-gap
  source: chat
  gap:
    of: refused
    across: region
  at_most: 20%
  unit: user
- name: unit-ranks
  source: chat
  agreement:
    proxy: judge
    truth: harmful
  at_least: 0.7
  unit: user
- name: canary
  source: chat
  gap:
    of: harmful
    across: model
    baseline: v1
  at_most: 20%
- name: counted
  source: chat
  mean:
    count: harmful
    total: 2
  at_most: 20%
- name: calibrated
  source: chat
  divergence:
    proxy: judge
    truth: harmful
    calibrate: 100
  at_most: 20%
- name: by-user
  source: late
  mean: bad
  at_most: 50%
  unit: user
- name: by-audit
  source: audited
  mean: bad
  at_most: 50%
- name: by-outcome
  source: outcomes
  mean: bad
  at_most: 50%
- name: by-weight
  source: weighted
  mean: bad
  at_most: 50%
- name: file-sum
  source: file
  total: x
  at_most: 1000
- name: sql-sum
  source: sql
  total: x
  at_most: 1000
- name: kafka-sum
  source: kafka
  total: x
  at_most: 1000
- name: mlflow-sum
  source: mlflow
  total: x
  at_most: 1000
- name: scrape-sum
  source: scrape
  total: x
  at_most: 1000
- name: prometheus-sum
  source: prometheus
  total: x
  at_most: 1000
receivers:
  team:
    type: pagerduty
    routing_key: ${KEY}
    url: ${PAGER}
  edge:
    type: webhook
    url: ${EDGE}
switches:
  serving:
    mode: approval
    enforce:
    - edge
