# A price model whose error must not grow from January's, and which must not lean to one side.
sources:
  cars:
    type: http
    id: listing
    time: ts
    fields:
      mileage: number
      fuel: text
      predicted: number
    truth:
      fields: {sold_for: number}
      sampling: random
      within: 30d
    reference: {from: 2026-01-01, to: 2026-02-01}   # or a test set, as in {file: validation.parquet}

constraints:
  - name: error
    source: cars
    metric: {name: mae, predicted: predicted, actual: sold_for}
    range: [0, 10000]   # the largest error; a narrower range proves things sooner
    compared_with: reference
    at_most: 100
    notify: [team]

  - name: bias
    source: cars
    mean: predicted - sold_for
    range: [-10000, 10000]
    equals: 0
    tolerance: 300
    notify: [team]

  - name: inputs
    source: cars
    drift: all   # every field of the events, and so the prediction too
    at_most: 0.1
    notify: [team]

receivers:
  team: {type: slack, webhook_url: "${SLACK_WEBHOOK}"}
