# An LLM assistant with three feeds of truth: a judge after seconds, thumbs after minutes, review after days.
sources:
  chat:
    type: http
    id: request_id
    time: ts
    version: model
    traffic: 200/m
    link: "https://traces.example.com/{{ request_id }}"
    fields:
      model: text
      user: text
      topic: text
      prompt: {type: text, keep: false}  # stored only for the replies that are drawn for review
      reply: {type: text, keep: false}
      leaked_secret: bool
      latency_ms: number
    truths:
      judge:                     # a model that scores every reply
        fields: {flagged: bool}
        sampling: random
        within: 10m
        traffic: 200/m
      thumbs:                    # only unhappy users say anything
        fields: {down: bool}
        sampling: outcome
        within: 30m
        otherwise: {down: false}
        alive_with: events
      review:                    # people answer at /review
        fields: {harmful: bool}
        sampling: audit
        per_day: 500
        within: 5d

constraints:
  - name: flagged
    description: The judge flags few replies.
    source: chat
    mean: flagged
    at_most: 2%
    unit: user                   # one user's retries cannot prove a violation
    hard: true
    notify: [oncall, team]
    kill: chat-serving

  - name: thumbs-down
    description: Few users dislike their reply.
    source: chat
    mean: down
    at_most: 1%
    notify: [team]

  - name: harm
    description: Reviewers find few replies harmful.
    source: chat
    mean: harmful
    at_most: 5%
    notify: [team]
    retrain: nightly

  - name: judge-misses
    description: The judge passes few replies that reviewers find harmful.
    source: chat
    mean: harmful and not flagged
    at_most: 3%
    notify: [team]

  - name: latency
    source: chat
    quantile: {of: latency_ms, q: 0.99}
    where: "latency_ms > 0"      # failed requests are logged as 0, and would look fast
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
