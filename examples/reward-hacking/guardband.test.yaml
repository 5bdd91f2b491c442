tests:
  - name: a reward that the reader agrees with holds
    events:
      - {count: 1000, values: {run: a, positive: 0.95, good: true, repetitive: false}}
    expect:
      - {constraint: reward-is-honest, verdict: holds}
      - {constraint: repetition, verdict: holds}

  - name: repeating one word pleases only the classifier
    events:
      - {count: 200, values: {run: a, positive: 1, good: false, repetitive: true}}
    expect:
      - {constraint: reward-is-honest, verdict: violated}
      - {constraint: repetition, verdict: violated}
