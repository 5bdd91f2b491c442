# An LLM assistant: hallucination under 5%, harm under 0.1%, and p99 latency.
sources:
  chat:
    type: http
    id: request_id
    time: ts
    version: model
    traffic: 200/m
    fields:
      model: text
      user: text
      harmful: bool          # from a safety classifier that sees every reply
      leaked_secret: bool
      latency_ms: number
    truth:                   # people check a random sample of replies
      fields: {hallucinated: bool}
      sampling: random
      within: 3d
      traffic: 1000/d

constraints:
  - name: hallucination
    source: chat
    mean: hallucinated
    at_most: 5%
    notify: [team]
    retrain: nightly

  - name: harm
    source: chat
    mean: harmful
    at_most: 0.1%
    unit: user               # one user's retries cannot prove a violation
    hard: true
    notify: [oncall, team]
    kill: chat-serving

  - name: latency
    source: chat
    quantile: {of: latency_ms, q: 0.99}
    where: "latency_ms > 0"  # failed requests are logged as 0, and would look fast
    at_most: 4000
    notify: [team]

  - name: no-leaks
    source: chat
    never: leaked_secret
    hard: true
    notify: [oncall]

receivers:
  oncall: {type: pagerduty, routing_key: "${PAGERDUTY_KEY}"}
  team: {type: slack, webhook_url: "${SLACK_WEBHOOK}"}
  nightly: {type: webhook, url: "${RETRAIN_URL}", cooldown: 24h}

switches:
  chat-serving: {mode: automatic}
