# A classifier that must stay as good as it was in January. Its inputs and scores warn at once, and its labels,
# which take days, say whether it matters. `guardband init --labels --reference` drafts such a file for you.
sources:
  loans:
    type: http
    id: application
    time: ts
    fields:
      income: number
      region: text
      score: {type: number, range: [0, 1]}   # the predicted chance of repaying
      approved: bool
    truth:
      fields: {repaid: bool}
      sampling: random
      within: 30d
    reference: {from: 2026-01-01, to: 2026-02-01}   # or a test set, as in {file: validation.parquet}

constraints:
  - name: accuracy
    source: loans
    metric: {name: accuracy, predicted: approved, actual: repaid}
    compared_with: reference
    at_least: -2%   # the limit is on now minus then
    notify: [team]

  - name: recall
    source: loans
    metric: {name: recall, predicted: approved, actual: repaid}
    compared_with: reference
    at_least: -5%
    notify: [team]

  - name: calibration
    source: loans
    divergence: {proxy: score, truth: repaid}
    at_most: 5%
    notify: [team]

  - name: inputs
    source: loans
    drift: [income, region, score]
    at_most: 0.1
    notify: [team]

receivers:
  team: {type: slack, webhook_url: "${SLACK_WEBHOOK}"}
