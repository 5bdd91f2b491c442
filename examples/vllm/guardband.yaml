# A vLLM server's latency and server errors, straight from its /metrics page. Run guardband beside the server.
# For a fleet, use `type: prometheus` with your Prometheus' address: the other keys stay the same.
sources:
  vllm:
    type: scrape
    url: http://127.0.0.1:8000/metrics
    every: 15s
    fields:
      model: {type: text, from: model_name}  # labels that are not declared, such as `engine`, are summed
    counters:
      # vllm:request_success_total cannot give a failure rate: a request that raises an error, or whose
      # client hangs up, is never counted in it. The HTTP status has no model's name, and misses only
      # the errors of a stream that has already begun with 200.
      requests: http_requests_total{method="POST", handler=~"/v1/.*"}
      errors: http_requests_total{method="POST", handler=~"/v1/.*", status=~"5.."}
    histograms:
      latency: vllm:e2e_request_latency_seconds
      first_token: vllm:time_to_first_token_seconds

constraints:
  - name: server-error-rate
    source: vllm
    mean: {count: errors, total: requests}
    at_most: 2%
    hard: true

  # Only finished requests have a latency, so one whose client gave up waiting is not counted.
  # Put a limit on one of the histogram's edges. Between two edges, nothing is interpolated, so the
  # requests in that bucket can prove nothing either way.
  - name: latency-p95
    source: vllm
    quantile: {of: latency, q: 0.95}
    at_most: 30  # seconds
    by: [model]

  - name: first-token-p99
    source: vllm
    quantile: {of: first_token, q: 0.99}
    at_most: 2.5
    by: [model]

# To be told of a violation, give each constraint `notify: [team]`, and declare the receiver:
# receivers:
#   team: {type: slack, webhook_url: "${SLACK_WEBHOOK}"}
