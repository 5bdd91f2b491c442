evaluate_every: 200ms
sources:
  chat:
    type: http
    id: id
    version: model
    fields: {model: text, tier: text, arm: text, bad: bool, score: {type: number, range: [0, 1]}}
    truth: {fields: {wrong: bool}, sampling: random}
constraints:
  - {name: harm, source: chat, mean: bad, at_most: 10%, by: tier}
  - {name: leak, source: chat, never: bad, by: tier, hard: true, kill: serving}
  - {name: errors, source: chat, mean: wrong, at_most: 50%, by: tier}
  - {name: apart, source: chat, gap: {of: bad, across: [tier, arm]}, at_most: 90%}
  - {name: against, source: chat, gap: {of: bad, across: arm, baseline: a|b}, by: tier, at_most: 90%}
  - {name: judge, source: chat, divergence: {proxy: score, truth: wrong}, by: tier, at_most: 0.5}
switches:
  serving: {mode: automatic, by: [model, tier]}
