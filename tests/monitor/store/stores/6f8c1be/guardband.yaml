evaluate_every: 500ms
sources:
  weeks:
    type: http
    time: ts
    fields: {bad: bool, load: number, group: text}
    reference: {file: reference.csv}
    stale_after: 1d
  feeds:
    type: http
    id: id
    fields:
      score:
        type: number
        range: [0, 1]
      user: text
    truths:
      judge:
        fields: {flagged: bool}
        sampling: random
        within: 3d
      thumbs:
        fields: {down: bool}
        sampling: outcome
        within: 3d
        otherwise: {down: false}
      review:
        fields: {harmful: bool}
        sampling: audit
        per_day: 1000000
        within: 3d
    stale_after: 1d
  story:
    type: http
    id: id
    time: ts
    version: model
    fields:
      model: text
      group: text
      user: text
      bad: bool
      label: bool
      score:
        type: number
        range: [0, 1]
      load: number
      lam: number
    stale_after: 1d
constraints:
- {name: bursty, source: weeks, mean: bad, at_most: 10%}
- name: last-week
  source: weeks
  mean: bad
  compared_with: {ago: 7d}
  at_most: 10%
- name: validated
  source: weeks
  quantile: {of: load, q: 0.5}
  compared_with: reference
  at_most: 1
- name: inputs
  source: weeks
  drift: [load, group]
  at_most: 0.2
- {name: scored, source: feeds, mean: score, at_most: 90%}
- {name: judged, source: feeds, mean: flagged, at_most: 50%, proxy: scored}
- {name: disliked, source: feeds, mean: down, at_most: 50%}
- {name: reviewed, source: feeds, mean: harmful, at_most: 50%}
- {name: missed, source: feeds, mean: harmful and not flagged, at_most: 50%}
- {name: mean, source: story, notify: team, mean: bad, at_most: 0.1, hard: true, kill: serving}
- {name: mean-of-a-number-by-unit, source: story, notify: team, mean: score, at_least: 0.42,
  unit: user}
- {name: mean-against-the-previous-version, source: story, notify: team, mean: bad,
  compared_with: previous_version, at_most: 0.05}
- name: metric
  source: story
  notify: team
  metric: {predicted: score > 0.5, actual: label, name: f1}
  at_least: 0.8
- name: quantile
  source: story
  notify: team
  quantile: {of: load, q: 0.9}
  at_most: 2
- name: quantile-against-the-previous-version
  source: story
  notify: team
  quantile: {of: load, q: 0.9}
  compared_with: previous_version
  at_most: 0.5
- name: gap
  source: story
  notify: team
  gap: {of: bad, across: group}
  at_most: 0.1
- name: gap-to-a-baseline
  source: story
  notify: team
  gap: {of: bad, across: model, baseline: v1}
  at_most: 0.1
- name: divergence
  source: story
  notify: team
  divergence: {proxy: score, truth: label}
  at_most: 0.1
- name: agreement
  source: story
  notify: team
  agreement: {proxy: score, truth: label}
  at_least: 0.7
- name: drift
  source: story
  notify: team
  drift: [load, group]
  compared_with: previous_version
  at_most: 0.2
- {name: never, source: story, notify: team, never: load > 2}
- {name: total, source: story, notify: team, total: load, at_most: 900, window: 1h}
- {name: value, source: story, notify: team, value: load, at_most: 2, for: 3m}
- name: multiplier
  source: story
  notify: team
  multiplier: {of: lam, excess: load - 2, readings: 100}
- name: kkt
  source: story
  notify: team
  kkt:
    objective: score
    inequalities:
    - {multiplier: '0', excess: load - 2}
  tolerance: 0.01
receivers:
  team: {type: webhook, url: '${TEAM}'}
switches:
  serving:
    mode: approval
    enforce: [team]
