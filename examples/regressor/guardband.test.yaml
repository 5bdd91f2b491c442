tests:
  - name: a mileage that goes missing is named, and the prices that follow are too high
    events:
      - count: 12000
        over: 31d
        values: {mileage: [20, 60, 90], fuel: [gas, diesel], predicted: 9000, sold_for: [8500, 9500]}
      - count: 3000
        over: 4d
        values: {mileage: [20, null, 90], fuel: [gas, diesel], predicted: 9000, sold_for: [7000, 9000]}
    expect:
      - {constraint: inputs, slice: {field: mileage}, verdict: violated, details: {diagnosis: more missing}}
      - {constraint: inputs, slice: {field: fuel}, verdict: holds}
      - {constraint: error, verdict: violated, estimate: 500}
      - {constraint: bias, verdict: violated}
