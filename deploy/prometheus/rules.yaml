# Alerts on guardband itself. It reports violations on its own, but cannot be trusted to report its death.
# The scrape job needs "guardband" in its name. docs/running/operations.md has a runbook under each alert's name.
# Every replica of a fleet reports the same sources and receivers, so those alerts are grouped by job.
groups:
  - name: guardband
    rules:
      - alert: GuardbandAbsent
        expr: absent(up{job=~".*guardband.*"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Prometheus knows of no guardband, so none of its other alerts can fire.

      - alert: GuardbandDown
        expr: max by (namespace, job) (up{job=~".*guardband.*"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica of {{ $labels.job }} answers, so nothing may be checking the model.

      - alert: GuardbandReplicaDown
        expr: up{job=~".*guardband.*"} == 0 and on (namespace, job) up == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Replica {{ $labels.instance }} does not answer.

      - alert: GuardbandRestarting
        expr: changes(guardband_process_start_time_seconds[30m]) > 2
        labels: {severity: warning}
        annotations:
          summary: Replica {{ $labels.instance }} keeps starting again.

      - alert: GuardbandStoreDown
        expr: min by (namespace, job) (guardband_store_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The store fails, so events are refused and nothing is judged.

      - alert: GuardbandNotJudging
        expr: |
          min by (namespace, job, source) (guardband_source_judged) == 0
          unless on (namespace, job) guardband_store_up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Source {{ $labels.source }} is not being judged.

      # `catching_up` lasts 15 minutes at most, however deep the backlog. One commit judges up to 256 MiB.
      - alert: GuardbandFallingBehind
        expr: max by (namespace, job, source) (guardband_catching_up == 1 or guardband_inbox_bytes > 256 * 2^20)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Source {{ $labels.source }} has a backlog, so its verdicts and actions come late.

      # 403 and 412 are the answers of a switch and of a gate.
      - alert: GuardbandRefusingRequests
        expr: sum by (namespace, job, code) (rate(guardband_http_replies_total{code!~"2..|3..|403|412"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Callers keep getting {{ $labels.code }}, so events may be lost or a kill ignored.

      - alert: GuardbandReaderFailing
        expr: min by (namespace, job, source, feed, replica) (guardband_reader_up) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.feed }} of source {{ $labels.source }} cannot be read.

      - alert: GuardbandCannotSee
        expr: max by (namespace, job, source, cause) (guardband_trouble{cause!~"burst|drift|fault"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A violation in source {{ $labels.source }} could go unseen ({{ $labels.cause }}).

      - alert: GuardbandRejectingEvents
        expr: |
          max by (namespace, job, source) (
            sum without (outcome) (rate(guardband_events_total{outcome="rejected"}[15m]))
            / sum without (outcome) (rate(guardband_events_total[15m]))
          ) > 0.01
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of the events of source {{ $labels.source }} are rejected.

      - alert: GuardbandUnreadableValues
        expr: max by (namespace, job, source, feed, field) (rate(guardband_unreadable_values_total[15m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Values of {{ $labels.field }} in source {{ $labels.source }} are not of its type.

      - alert: GuardbandRulesNotLoaded
        expr: min by (namespace, job) (guardband_config_ok) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The file on disk was refused. The old rules run until the next restart.

      - alert: GuardbandReceiverFailing
        expr: |
          max by (namespace, job, receiver) (guardband_receiver_failing) == 1
          or max by (namespace, job, receiver) (guardband_outbox_oldest_seconds) > 900
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Notices to {{ $labels.receiver }} are not getting through.

      - alert: GuardbandNoticesGivenUp
        expr: max by (namespace, job, receiver) (guardband_outbox_failed) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Notices to {{ $labels.receiver }} were given up, and wait to be resent.

      - alert: GuardbandSwitchesStale
        expr: |
          timestamp(guardband_switches_read_timestamp_seconds) - guardband_switches_read_timestamp_seconds > 60
          unless on (namespace, job, instance) guardband_store_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Replica {{ $labels.instance }} answers from old switches, and may allow what was killed.

      - alert: GuardbandKillNotEnforced
        expr: max by (namespace, job, switch) (guardband_switch_not_enforced) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Switch {{ $labels.switch }} is engaged but not enforced, so a killed model may still serve.

      - alert: GuardbandKillAwaitsApproval
        expr: max by (namespace, job, switch) (guardband_switch_awaiting_approval) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A model with a proved violation still serves, since nobody has answered {{ $labels.switch }}.
