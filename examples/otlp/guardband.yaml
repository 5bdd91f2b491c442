# LLM calls and their evaluations, from an application that follows OpenTelemetry's GenAI conventions.
#   pip install '.[otlp]'   # at the root of the clone
#   OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:9788 OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf your-app
sources:
  calls:
    type: otlp
    version: model
    # These spans may name a model too, but are not calls to it.
    skip:
      gen_ai.operation.name: [invoke_agent, invoke_workflow, create_agent, execute_tool]
    fields:
      model: {type: text, from: gen_ai.request.model}
      tokens: {type: number, from: gen_ai.usage.output_tokens}
      error: {type: text, from: error.type}

    # An evaluation result names no model. It finds its call by `gen_ai.response.id`, in either order.
    # If your evaluations carry only their call's span context, set `id: span` on the source.
    # That is also the exact way to join them when a server repeats its response ids, as Ollama does.
    truth:
      from: {type: otlp}
      sampling: random  # which calls are evaluated does not depend on how they went
      within: 1h
      fields:
        relevance: {type: number, range: [0, 1], from: evaluation.Relevance.value}

constraints:
  - name: relevance
    source: calls
    mean: relevance
    at_least: 0.7

  - name: error-rate
    source: calls
    mean: error != ""
    at_most: 2%
    hard: true

  - name: token-budget
    source: calls
    total: tokens
    where: tokens is not null
    at_most: 5000000
    window: 1d

# To be told of a violation, give each constraint `notify: [team]`, and declare the receiver:
# receivers:
#   team: {type: slack, webhook_url: "${SLACK_WEBHOOK}"}
