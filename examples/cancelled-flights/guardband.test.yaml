tests:
  - name: a day on which a fifth of the flights are cancelled is a violation
    events:
      - count: 900
        values: {cancelled: {share: 20%, then: true, otherwise: false}}
    expect:
      - {constraint: cancellations, verdict: violated}
