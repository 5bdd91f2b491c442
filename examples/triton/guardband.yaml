# Failures and latency of every model on a Triton Inference Server, from its metrics port.
sources:
  triton:
    type: scrape
    url: http://127.0.0.1:8002/metrics
    version: version
    fields:
      model: text
      version: text
    counters:
      succeeded: nv_inference_request_success
      # A request that its client cancelled is no failure of the model. The other reasons are summed.
      # An ensemble reports every failure as OTHER, so its rate includes cancellations.
      failed: nv_inference_request_failure{reason!="CANCELED"}
      # By default Triton has no histogram of latency, only the microseconds spent so far.
      duration_us: nv_inference_request_duration_us

constraints:
  - name: failure-rate
    source: triton
    mean: {count: failed, total: succeeded + failed}
    at_most: 1%
    by: [model]
    hard: true

  - name: mean-latency
    source: triton
    mean: {sum: duration_us / 1000, total: succeeded}
    range: [0, 5000]  # the slowest that a request can be, in ms: set it to your timeout
    at_most: 200
    by: [model]

# To be told of a violation, give each constraint `notify: [team]`, and declare the receiver:
# receivers:
#   team: {type: slack, webhook_url: "${SLACK_WEBHOOK}"}
