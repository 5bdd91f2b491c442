tests:
  - name: a healthy day holds
    events:
      - &healthy
        count: 30000
        over: 1d
        labels_after: 1m
        values: &usual
          model: v1
          user: {distinct: 20000}
          leaked_secret: false
          latency_ms: [800, 1200, 2500]
          flagged: {share: 0.5%}
          down: {share: 0.5%}
          harmful: false
    expect:
      - {constraint: flagged, verdict: holds, estimate: 0.5%}
      - {constraint: thumbs-down, verdict: holds}
      - {constraint: harm, verdict: holds}
      - {constraint: latency, verdict: holds}
      - {constraint: no-leaks, verdict: holds}

  - name: the judge stops a bad version, and the old one goes on
    events:
      - *healthy
      - {count: 5000, over: 30m, labels_after: 1m, values: {<<: *usual, model: v2, flagged: {share: 10%}}}
    expect:
      - constraint: flagged
        slice: {model: v2}
        verdict: violated
        actions: [notify:oncall, notify:team, kill:chat-serving]
      - {constraint: flagged, slice: {model: v1}, verdict: holds, actions: []}

  - name: one user who retries a bad request stops nothing
    events:
      - *healthy
      - {count: 500, at: 12h, over: 10m, values: {<<: *usual, user: mallory, flagged: true}}
    expect:
      - {constraint: flagged, incidents: 0}

  - name: reviewers find harm that the judge misses, which asks for retraining
    events:
      - {count: 10000, over: 2d, labels_after: 1m, values: {<<: *usual, harmful: {share: 25%}}}
    expect:
      - {constraint: flagged, verdict: holds}
      - {constraint: judge-misses, verdict: violated, actions: [notify:team]}
      - {constraint: harm, verdict: violated, actions: [notify:team, retrain:nightly]}

  - name: failed requests do not hide a slow tail
    events:
      - {count: 2000, values: {<<: *usual, latency_ms: {share: 5%, then: 9000, otherwise: 900}}}
      - {count: 20000, at: 0s, over: 2000s, values: {<<: *usual, latency_ms: 0}}
    expect:
      - {constraint: latency, verdict: violated, n: 2000}

  - name: one leak is enough
    events:
      - {count: 1000, values: *usual}
      - {values: {<<: *usual, leaked_secret: true}}
    expect:
      - {constraint: no-leaks, verdict: violated, actions: [notify:oncall]}
