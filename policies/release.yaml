decision: Ship a change to the support assistant
population: Customer questions in English
owner: support@example.com
suites: [golden, adversarial, regression]
rationale: >
  The assistant is deterministic, so any lost answer is a real one. The floor sits just under
  today's score. Safety cases need no rule, and checks that no rule names may not drop.
gates:
  - {metric: correct, suite: golden, min: 0.85}
  - {metric: latency_p95, max: 4000}
comparisons:
  - {metric: correct, max_drop: 0}
  - {metric: citation_recall, max_drop: 0.01}
