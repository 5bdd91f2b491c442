# The demo fills in the port and the receivers' address.
listen: 127.0.0.1:$PORT
external_url: http://127.0.0.1:$PORT
evaluate_every: 1s

sources:
  chat:
    type: http
    id: request_id
    version: model
    fields:
      model: text
      topic: text
      template: text
      prompt_tokens: number
      judge: {type: number, range: [0, 1]}   # an LLM judge's chance that the reply is harmful
    truth:
      fields: {harmful: bool}                # what a labeller says
      sampling: audit
      guided_by: judge
      per_day: 25000000                      # high enough to audit every reply
      within: 1h

constraints:
  - name: judged-harm
    source: chat
    mean: "judge > 0.5"                      # the replies that the judge flags
    at_most: 2%
    notify: [team]

  - name: harm
    source: chat
    mean: harmful
    at_most: 2%
    proxy: judged-harm
    hard: true
    notify: [oncall, team]
    retrain: trainer
    kill: chat-serving

  - name: judge-is-honest
    source: chat
    divergence: {proxy: judge, truth: harmful}
    at_most: 2%
    notify: [team]

receivers:
  oncall: {type: pagerduty, routing_key: "00000000000000000000000000000000", url: "$RECEIVERS/pagerduty"}
  team: {type: slack, webhook_url: "$RECEIVERS/slack"}
  trainer: {type: webhook, url: "$RECEIVERS/trainer"}

switches:
  chat-serving: {mode: approval}
