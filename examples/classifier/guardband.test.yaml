tests:
  - name: a new region is named at once, and the loss of accuracy when the labels come
    events:
      - count: 12000
        over: 31d
        labels_after: 5d
        values: {income: [30, 40, 50], region: [north, south], score: 0.9, approved: true, repaid: {share: 90%}}
      - count: 3000
        over: 4d
        labels_after: 5d
        values: {income: [30, 40, 50], region: [north, west], score: 0.9, approved: true, repaid: {share: 70%}}
    expect:
      - {constraint: inputs, slice: {field: region}, at: 32d, verdict: violated, details: {diagnosis: new category}}
      - {constraint: inputs, slice: {field: income}, at: 35d, verdict: holds}
      - {constraint: accuracy, at: 32d, incidents: 0}
      - {constraint: accuracy, verdict: violated, estimate: -20%}
      - {constraint: calibration, verdict: violated}
