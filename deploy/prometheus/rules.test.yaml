# promtool test rules rules.test.yaml
rule_files: [rules.yaml]
evaluation_interval: 1m

tests:
  - name: a guardband that vanishes from discovery is missed
    interval: 1m
    input_series:
      - series: up{job="guardband", instance="a"}
        values: 1x9 stale
    alert_rule_test:
      - {alertname: GuardbandAbsent, eval_time: 14m, exp_alerts: []}
      - alertname: GuardbandAbsent
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Prometheus knows of no guardband, so none of its other alerts can fire.

  - name: one dead replica warns, and the last one pages
    interval: 1m
    input_series:
      - series: up{job="guardband", instance="a"}
        values: 0x40
      - series: up{job="guardband", instance="b"}
        values: 1x19 0x20
    alert_rule_test:
      - {alertname: GuardbandReplicaDown, eval_time: 9m, exp_alerts: []}
      - alertname: GuardbandReplicaDown
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, job: guardband, instance: a}
            exp_annotations:
              summary: Replica a does not answer.
      - {alertname: GuardbandDown, eval_time: 21m, exp_alerts: []}
      - alertname: GuardbandDown
        eval_time: 23m
        exp_alerts:
          - exp_labels: {severity: critical, job: guardband}
            exp_annotations:
              summary: No replica of guardband answers, so nothing may be checking the model.
      - {alertname: GuardbandReplicaDown, eval_time: 35m, exp_alerts: []}

  - name: one restart is an upgrade, and three are a loop
    interval: 1m
    input_series:
      - series: guardband_process_start_time_seconds{job="guardband", instance="a"}
        values: 1x9 600x9 1200 1260 1260
    alert_rule_test:
      - {alertname: GuardbandRestarting, eval_time: 15m, exp_alerts: []}
      - alertname: GuardbandRestarting
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: warning, job: guardband, instance: a}
            exp_annotations:
              summary: Replica a keeps starting again.

  - name: a dead store is one alert, not one for each source and replica
    interval: 1m
    input_series:
      - series: guardband_store_up{job="guardband", instance="a"}
        values: 1x9 0x9 1x20
      - series: guardband_store_up{job="guardband", instance="b"}
        values: 1x9 0x9 1x20
      - series: guardband_source_judged{job="guardband", instance="a", source="chat"}
        values: 1x9 0x30
      - series: guardband_source_judged{job="guardband", instance="b", source="chat"}
        values: 1x9 0x30
    alert_rule_test:
      - {alertname: GuardbandStoreDown, eval_time: 11m, exp_alerts: []}
      - alertname: GuardbandStoreDown
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: critical, job: guardband}
            exp_annotations:
              summary: The store fails, so events are refused and nothing is judged.
      - {alertname: GuardbandNotJudging, eval_time: 19m, exp_alerts: []}
      - alertname: GuardbandNotJudging
        eval_time: 26m
        exp_alerts:
          - exp_labels: {severity: critical, job: guardband, source: chat}
            exp_annotations:
              summary: Source chat is not being judged.

  - name: a short backlog is no news, and a deep one is news after actions are no longer held
    interval: 1m
    input_series:
      - series: guardband_catching_up{job="guardband", instance="a", source="chat"}
        values: 1x7 0x1 1x14 0x20
      - series: guardband_catching_up{job="guardband", instance="b", source="chat"}
        values: 1x7 0x1 1x14 0x20
      - series: guardband_inbox_bytes{job="guardband", instance="a", source="chat"}
        values: 0x9 3e8x24 0x10
      - series: guardband_inbox_bytes{job="guardband", instance="b", source="chat"}
        values: 0x9 3e8x24 0x10
    alert_rule_test:
      - {alertname: GuardbandFallingBehind, eval_time: 15m, exp_alerts: []}
      - alertname: GuardbandFallingBehind
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: guardband, source: chat}
            exp_annotations:
              summary: Source chat has a backlog, so its verdicts and actions come late.
      - {alertname: GuardbandFallingBehind, eval_time: 40m, exp_alerts: []}

  - name: a bad token is reported, and the answers of a switch and a gate are not
    interval: 1m
    input_series:
      - series: guardband_http_replies_total{job="guardband", instance="a", code="200"}
        values: 0+60x30
      - series: guardband_http_replies_total{job="guardband", instance="a", code="403"}
        values: 0+60x30
      - series: guardband_http_replies_total{job="guardband", instance="a", code="412"}
        values: 0+60x30
      - series: guardband_http_replies_total{job="guardband", instance="a", code="401"}
        values: 0+60x30
    alert_rule_test:
      - {alertname: GuardbandRefusingRequests, eval_time: 10m, exp_alerts: []}
      - alertname: GuardbandRefusingRequests
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: guardband, code: "401"}
            exp_annotations:
              summary: Callers keep getting 401, so events may be lost or a kill ignored.

  - name: a reader that fails is named once
    interval: 1m
    input_series:
      - series: guardband_reader_up{job="guardband", instance="a", source="chat", feed="labels", replica="b"}
        values: 1x9 0x20
      - series: guardband_reader_up{job="guardband", instance="b", source="chat", feed="labels", replica="b"}
        values: 1x9 0x20
    alert_rule_test:
      - {alertname: GuardbandReaderFailing, eval_time: 15m, exp_alerts: []}
      - alertname: GuardbandReaderFailing
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: warning, job: guardband, source: chat, feed: labels, replica: b}
            exp_annotations:
              summary: The labels of source chat cannot be read.

  - name: silence blinds, and drift does not
    interval: 1m
    input_series:
      - series: guardband_trouble{job="guardband", instance="a", source="chat", cause="no_data"}
        values: 1x10
      - series: guardband_trouble{job="guardband", instance="a", source="chat", cause="drift"}
        values: 1x10
    alert_rule_test:
      - {alertname: GuardbandCannotSee, eval_time: 4m, exp_alerts: []}
      - alertname: GuardbandCannotSee
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job: guardband, source: chat, cause: no_data}
            exp_annotations:
              summary: A violation in source chat could go unseen (no_data).

  - name: rejections count as a share of the source's events
    interval: 1m
    input_series:
      - series: guardband_events_total{job="guardband", instance="a", source="chat", outcome="accepted"}
        values: 0+950x40
      - series: guardband_events_total{job="guardband", instance="a", source="chat", outcome="rejected"}
        values: 0+50x40
      - series: guardband_events_total{job="guardband", instance="a", source="ads", outcome="accepted"}
        values: 0+99000x40
      - series: guardband_events_total{job="guardband", instance="a", source="ads", outcome="rejected"}
        values: 0+50x40
    alert_rule_test:
      - {alertname: GuardbandRejectingEvents, eval_time: 10m, exp_alerts: []}
      - alertname: GuardbandRejectingEvents
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: guardband, source: chat}
            exp_annotations:
              summary: Over 1% of the events of source chat are rejected.

  - name: unreadable values are reported if they keep coming
    interval: 1m
    input_series:
      - series: guardband_unreadable_values_total{job="guardband", instance="a", source="chat", feed="events", field="judge"}
        values: 0+5x40
      - series: guardband_unreadable_values_total{job="guardband", instance="a", source="chat", feed="events", field="user"}
        values: 0 9x40
    alert_rule_test:
      - {alertname: GuardbandUnreadableValues, eval_time: 14m, exp_alerts: []}
      - alertname: GuardbandUnreadableValues
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, job: guardband, source: chat, feed: events, field: judge}
            exp_annotations:
              summary: Values of judge in source chat are not of its type.

  - name: a file that one replica refuses is reported
    interval: 1m
    input_series:
      - series: guardband_config_ok{job="guardband", instance="a"}
        values: 1x20
      - series: guardband_config_ok{job="guardband", instance="b"}
        values: 1x9 0x10
    alert_rule_test:
      - {alertname: GuardbandRulesNotLoaded, eval_time: 12m, exp_alerts: []}
      - alertname: GuardbandRulesNotLoaded
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: guardband}
            exp_annotations:
              summary: The file on disk was refused. The old rules run until the next restart.

  - name: a receiver fails by refusing or by keeping a notice waiting
    interval: 1m
    input_series:
      - series: guardband_receiver_failing{job="guardband", instance="a", receiver="team"}
        values: 1x4 0x20
      - series: guardband_outbox_oldest_seconds{job="guardband", instance="a", receiver="oncall"}
        values: 0+60x25
      - series: guardband_outbox_failed{job="guardband", instance="a", receiver="team"}
        values: 0x9 2x10
    alert_rule_test:
      - alertname: GuardbandReceiverFailing
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: guardband, receiver: team}
            exp_annotations:
              summary: Notices to team are not getting through.
      - {alertname: GuardbandReceiverFailing, eval_time: 10m, exp_alerts: []}
      - alertname: GuardbandReceiverFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, job: guardband, receiver: oncall}
            exp_annotations:
              summary: Notices to oncall are not getting through.
      - {alertname: GuardbandNoticesGivenUp, eval_time: 9m, exp_alerts: []}
      - alertname: GuardbandNoticesGivenUp
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: warning, job: guardband, receiver: team}
            exp_annotations:
              summary: Notices to team were given up, and wait to be resent.

  - name: a replica that stops reading the switches is named
    interval: 1m
    input_series:
      - series: guardband_switches_read_timestamp_seconds{job="guardband", instance="a"}
        values: 0+60x20
      - series: guardband_switches_read_timestamp_seconds{job="guardband", instance="b"}
        values: 0+60x9 540x10
      - series: guardband_store_up{job="guardband", instance="b"}
        values: 1x16 0x3
    alert_rule_test:
      - {alertname: GuardbandSwitchesStale, eval_time: 10m, exp_alerts: []}
      - alertname: GuardbandSwitchesStale
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, job: guardband, instance: b}
            exp_annotations:
              summary: Replica b answers from old switches, and may allow what was killed.
      - {alertname: GuardbandSwitchesStale, eval_time: 19m, exp_alerts: []}

  - name: a kill that stays unenforced is raised, and one that takes a moment is not
    interval: 1m
    input_series:
      - series: guardband_switch_not_enforced{job="guardband", instance="a", switch="chat-serving"}
        values: 0 1 0 0 1x5
    alert_rule_test:
      - {alertname: GuardbandKillNotEnforced, eval_time: 3m, exp_alerts: []}
      - alertname: GuardbandKillNotEnforced
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, job: guardband, switch: chat-serving}
            exp_annotations:
              summary: Switch chat-serving is engaged but not enforced, so a killed model may still serve.

  - name: a kill that nobody answers is raised again
    interval: 1m
    input_series:
      - series: guardband_switch_awaiting_approval{job="guardband", instance="a", switch="chat-serving"}
        values: 1x40
      - series: guardband_switch_awaiting_approval{job="guardband", instance="b", switch="chat-serving"}
        values: 1x40
    alert_rule_test:
      - {alertname: GuardbandKillAwaitsApproval, eval_time: 29m, exp_alerts: []}
      - alertname: GuardbandKillAwaitsApproval
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: warning, job: guardband, switch: chat-serving}
            exp_annotations:
              summary: A model with a proved violation still serves, since nobody has answered chat-serving.
