decision: Merge a change to the assistant
rationale: Say here why these limits are the right ones.
gates:
  - {metric: pass_rate, min: 0.7}
comparisons:
  - {metric: correct, max_drop: 0.02}
